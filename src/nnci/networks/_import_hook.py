"""A post-import hook (PEP 369) that runs a callback once another module has been imported.

Keras deserializes only classes that are already registered, and never imports a third-party module
named in a saved file. Registration needs Keras, which nnci must not import for prediction.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


def call_after_import(module_name: str, callback: Callable[[], None]) -> None:
    """Call `callback` now if `module_name` is imported, and otherwise at the end of its import."""
    if sys.modules.get(module_name) is not None:
        callback()
    else:
        sys.meta_path.insert(0, _PostImportFinder(module_name, callback))


class _PostImportFinder:
    """Finder for one top-level source package. It uninstalls itself after that package's import."""

    def __init__(self, module_name: str, callback: Callable[[], None]) -> None:
        self._module_name, self._callback = module_name, callback

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == self._module_name else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _PostImportLoader(spec.loader, self._run_callback)
        return spec

    def _run_callback(self) -> None:
        # Rebind instead of mutating: another thread may be iterating over sys.meta_path.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        self._callback()


class _PostImportLoader(SourceFileLoader):
    """Source loader that calls `callback` after executing the module."""

    def __init__(self, loader: SourceFileLoader, callback: Callable[[], None]) -> None:
        super().__init__(loader.name, loader.path)
        self._callback = callback

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self._callback()
