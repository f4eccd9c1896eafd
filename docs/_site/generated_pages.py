"""Generate the API and command-line references, and a page for each linked source file."""

import inspect
import re
from importlib import import_module

import typer
from sphinx.ext.autodoc.mock import mock

import nnci
from nnci.cli.app import app as typer_app
from nnci.estimators import MODELS

GENERATED_DIRECTORY = "generated"
# A Markdown link to a file of the repository that is outside docs/.
REPOSITORY_LINK = re.compile(r"\]\(\.\./([^)#]+)(#[^)]*)?\)")
SUBMODULES = [name for name in nnci.__all__ if inspect.ismodule(getattr(nnci, name))]
PUBLIC_MODULES = ["nnci", *(f"nnci.{name}" for name in SUBMODULES)]


def write_page(app, name, title, body, metadata=""):
    path = app.srcdir / GENERATED_DIRECTORY / f"{name}.rst"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{metadata}{title}\n{'=' * len(title)}\n\n{body}\n", "utf-8")


def get_public_objects(module_name):
    module = import_module(module_name)
    with mock(["dowhy"]):  # An optional dependency, which DoWhyEstimator subclasses.
        return {
            name: getattr(module, name)
            for name in dir(module)
            if not name.startswith("_") and name not in SUBMODULES
        }


def format_autodoc_directive(name, value):
    if inspect.isfunction(value):
        return f".. autofunction:: {name}"
    if not inspect.isclass(value):
        return f".. data:: {name}\n\n   One of {', '.join(f'``{key!r}``' for key in value)}."
    if issubclass(value, BaseException):
        return f".. autoexception:: {name}\n   :show-inheritance:"
    if value in MODELS.values() and value is not nnci.NNDragonnet:
        exception = "" if hasattr(value, "neighbors") else ", except ``neighbors``"
        return f".. autoclass:: {name}\n\n   It has the methods of `NNDragonnet`{exception}."
    return f".. autoclass:: {name}\n   :members:\n   :inherited-members:"


def write_module_pages(app, config):
    """Write a page for each public module. A re-exported object is on the first such page only."""
    documented_paths = {}
    for module_name in PUBLIC_MODULES:
        entries, directives = [], []
        for name, value in get_public_objects(module_name).items():
            path = f"{module_name}.{name}"
            if documented_paths.setdefault(id(value), path) == path:
                directives.append(format_autodoc_directive(name, value))
            if callable(value):
                entries.append(f"   ~{documented_paths[id(value)]}\n")
        table = f".. autosummary::\n   :signatures: none\n\n{''.join(entries)}"
        blocks = [f".. automodule:: {module_name}", ".. currentmodule:: None", table]
        blocks += [f".. currentmodule:: {module_name}", *directives]
        write_page(app, module_name, module_name, "\n\n".join(blocks))


def skip_third_party_member(app, object_type, name, member, is_skipped, options):
    """Skip the members that a class inherits from scikit-learn, Keras or a built-in type."""
    function = getattr(member, "fget", member)
    module_name = getattr(function, "__module__", None) or ""
    return True if not module_name.startswith("nnci.") else None


def write_source_pages(app, config):
    """Write a page that displays each file outside docs/ that a page links to."""
    for page in app.srcdir.glob("*.md"):
        for path, _ in REPOSITORY_LINK.findall(page.read_text("utf-8")):
            language = "python" if path.endswith(".py") else "text"
            body = f".. literalinclude:: /../{path}\n   :language: {language}"
            write_page(app, f"source/{path}", path, body, metadata=":orphan:\n:nosearch:\n\n")


def format_module_table():
    entries = "".join(f"   {name}\n" for name in PUBLIC_MODULES)
    paths = "".join(f"{GENERATED_DIRECTORY}/{name}\n" for name in PUBLIC_MODULES)
    return (
        f"```{{eval-rst}}\n.. autosummary::\n\n{entries}```\n\n"
        f"```{{toctree}}\n:hidden:\n\n{paths}```\n"
    )


def escape_markdown(text):
    return re.sub(r"([\\*_<>\[\]$])", r"\\\1", text)


def format_command(name, command):
    """Return a Markdown section with the usage, the description and the parameters of `command`."""
    context = typer.Context(command, info_name=f"nnci {name}")
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    blocks = [f"## `nnci {name}`", escape_markdown(command.help), f"```text\n{usage}\n```"]
    for parameter in command.params:
        if help_record := parameter.get_help_record(context):
            signature, description = help_record
            blocks.append(f"`{signature}`\n: {escape_markdown(description)}")
    return "\n\n".join(blocks)


def format_commands():
    commands = typer.main.get_command(typer_app).commands
    return "\n\n".join(format_command(name, command) for name, command in commands.items())


GENERATED_SECTIONS = {"api-reference": format_module_table, "cli-reference": format_commands}


def complete_page(app, document_name, source):
    """Point links outside docs/ at the source pages, and append a reference page's content."""
    source[0] = REPOSITORY_LINK.sub(rf"]({GENERATED_DIRECTORY}/source/\1.rst)", source[0])
    if document_name in GENERATED_SECTIONS:
        source[0] += f"\n{GENERATED_SECTIONS[document_name]()}\n"


def setup(app):
    app.connect("config-inited", write_module_pages)
    app.connect("config-inited", write_source_pages)
    app.connect("autodoc-skip-member", skip_third_party_member)
    app.connect("source-read", complete_page)
    return {"parallel_read_safe": True}
