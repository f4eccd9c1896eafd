"""The import rule that import-linter can't check. Its contracts are in pyproject.toml.

It finds cycles between siblings, but not between a package and its own modules, and it doesn't read
the stubs that declare lazy imports.
"""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import nnci

ROOT = Path(nnci.__file__).parent
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def iter_imports(module):
    """Yield every module that ``module`` imports, including in functions and through its stub."""
    source_path = MODULE_PATHS[module]
    for path in filter(Path.exists, (source_path, source_path.with_suffix(".pyi"))):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = ".".join(filter(None, [module if node.level else "", node.module]))
                for alias in node.names:
                    yield name if (name := f"{parent}.{alias.name}") in MODULE_PATHS else parent


def test_import_graph_is_acyclic():
    # The root package is excluded: it exports every layer lazily, and modules import its version.
    graph = {module: set(iter_imports(module)) for module in MODULE_PATHS if module != "nnci"}
    assert "nnci.integrations.econml" in graph["nnci.integrations"]
    TopologicalSorter(graph).prepare()
