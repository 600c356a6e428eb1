"""Isolates the modules that one user script imports from those of other scripts.

Python has one `sys.modules`, so otherwise the first `model.py` imported would serve every script.
"""

import os
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

_RESERVED_MODULE_NAMES = sys.stdlib_module_names | {
    "__main__",
    "ers_env",
    "ers_agents",
    "ers_train",
}
_STANDARD_LIBRARY = str(Path(os.__file__).parent)
_scope_lock = threading.RLock()


class ImportScope:
    """The sibling modules of one script. They are in `sys.modules` only inside `with scope`.

    An installed package takes precedence over a file of the same name, so no library is shadowed.
    """

    def __init__(self, directory: Path, subdirectories: Iterable[str] = ()) -> None:
        self.directory = directory
        self._script_paths = [str(directory), *(str(directory / name) for name in subdirectories)]
        self._module_names = _list_importable_names(self._script_paths)
        self._modules: dict[str, ModuleType] = {}
        self._depth = 0
        self._outer_path: list[str] | None = None

    def __enter__(self) -> None:
        """Activate the scope. A custom policy enters it on every tick, so this must be fast."""
        _scope_lock.acquire()
        self._depth += 1
        if self._depth > 1:
            return
        if sys.path != self._outer_path:
            self._outer_path = sys.path.copy()
            self._scoped_sys_path = [
                *filter(_is_installed, sys.path),
                *self._script_paths,
                *sys.path,
            ]
        self._outer_state = sys.path, self._pop_modules()
        sys.path = self._scoped_sys_path.copy()
        sys.modules.update(self._modules)
        self._initial_module_count = len(sys.modules)

    def __exit__(self, *_error: object) -> None:
        try:
            self._depth -= 1
            if not self._depth:
                self._restore_outer_state(*self._outer_state)
        finally:
            _scope_lock.release()

    def _restore_outer_state(
        self, outer_path: list[str], shadowed_modules: dict[str, ModuleType]
    ) -> None:
        if sys.path != self._scoped_sys_path:
            added_paths = [entry for entry in sys.path if entry not in self._scoped_sys_path]
            self._register_paths(added_paths, outer_path)
        self._modules, sys.path = self._pop_modules(), outer_path
        sys.modules.update(shadowed_modules)

    def _register_paths(self, added_paths: list[str], outer_path: list[str]) -> None:
        """Keep paths added by the script in this scope; those added by libraries become global."""
        outer_path += filter(_is_installed, added_paths)
        self._script_paths += [str(entry) for entry in added_paths if not _is_installed(entry)]
        # Modules imported outside this scope.
        outer_names = set(list(sys.modules)[: self._initial_module_count]) - self._modules.keys()
        self._module_names, self._outer_path = (
            _list_importable_names(self._script_paths) - outer_names,
            None,
        )

    def _pop_modules(self) -> dict[str, ModuleType]:
        """Remove and return the `sys.modules` entries named like one of the script's files."""
        if sys.modules.keys().isdisjoint(self._module_names):
            return {}
        removed_modules = {
            name: sys.modules.pop(name)
            for name in sys.modules.keys() & self._module_names
            if not _is_installed(getattr(sys.modules[name], "__file__", None) or "")
        }
        package_prefixes = tuple(
            f"{name}." for name, module in removed_modules.items() if hasattr(module, "__path__")
        )
        if package_prefixes:
            submodule_names = [
                name for name in list(sys.modules) if name.startswith(package_prefixes)
            ]
            removed_modules |= {name: sys.modules.pop(name) for name in submodule_names}
        return removed_modules

    def list_added_paths(self) -> list[str]:
        """Return the script's additions to `sys.path`, relative to `directory`."""
        return [os.path.relpath(entry, self.directory) for entry in self._script_paths[1:]]

    def read_imported_files(self) -> dict[str, bytes]:
        """Return the contents of the imported Python files in `directory`, by relative path."""
        modules = self._modules.values()
        files = [Path(getattr(module, "__file__", None) or "") for module in modules]
        return {
            file.relative_to(self.directory).as_posix(): file.read_bytes()
            for file in sorted(path.parent.resolve() / path.name for path in files)
            if file.suffix == ".py" and file.is_relative_to(self.directory)
        }


def _is_installed(path: object) -> bool:
    return "-packages" in str(path) or str(path).startswith(_STANDARD_LIBRARY)


def _list_importable_names(directories: Iterable[str]) -> set[str]:
    entries = [entry for directory in directories for entry in Path(directory).glob("*")]
    names = {entry.stem for entry in entries if entry.suffix in ("", ".py")}
    return names - _RESERVED_MODULE_NAMES
