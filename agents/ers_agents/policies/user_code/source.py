"""Reads and executes a custom `file.py:Name`, with the sibling files that it imports."""

import functools
import hashlib
import importlib.util
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from ers_agents.policies.user_code.errors import wrap_user_errors
from ers_agents.policies.user_code.import_scope import ImportScope
from ers_env.errors import InputError, make_unknown_name_error
from ers_env.utils.storage import write_atomically

STORED_SUFFIX = ".network.py"  # Suffix of the network source stored next to a policy file.
type Files = tuple[tuple[str, bytes], ...]  # (relative path, content) pairs.


class Source(NamedTuple):
    """Stores the source code, so it runs identically after a file edit or on another machine."""

    path: Path
    name: str
    code: bytes
    imports: Files = ()

    @property
    def is_stored_copy(self) -> bool:
        """Whether the source belongs to a stored policy, and therefore requires `trust`."""
        return self.path.name.endswith(STORED_SUFFIX)

    @property
    def content(self) -> bytes:
        imports = (b"\0%b\0%b" % (name.encode(), text) for name, text in self.imports)
        return self.code + b"".join(imports)

    def add_imports(self, scope: ImportScope) -> Source:
        files = scope.read_imported_files() | dict(self.imports)
        return self._replace(imports=tuple(sorted(files.items())))

    def is_copy_of(self, original: Source) -> bool:
        copy, original = self.convert_newlines(b"\n"), original.convert_newlines(b"\n")
        directory = original.path.parent
        has_same_imports = copy.imports == original.imports or copy._has_imports_in(directory)
        return (copy.name, copy.code) == (original.name, original.code) and has_same_imports

    def convert_newlines(self, newline: bytes) -> Source:
        """Return a copy with `newline` line endings. Git may convert them on checkout."""
        imports = tuple((name, _normalize_newlines(text, newline)) for name, text in self.imports)
        return self._replace(code=_normalize_newlines(self.code, newline), imports=imports)

    def _has_imports_in(self, directory: Path) -> bool:
        files = [(directory / name, text) for name, text in self.imports]
        return all(
            file.is_file() and _normalize_newlines(file.read_bytes()) == _normalize_newlines(text)
            for file, text in files
        )

    def make_scope(self, added_paths: Iterable[str] = ()) -> ImportScope:
        """Return a scope for the source's directory, or for a copy of `imports` if they differ."""
        if self._has_imports_in(self.path.parent):
            return ImportScope(self.path.parent, added_paths)
        return ImportScope(Path(_make_temporary_copy(self.imports).name).resolve(), added_paths)

    def run(self, scope: ImportScope) -> Any:
        """Execute the file, and return its global named `self.name`."""
        file = scope.directory / self.path.name
        module_name = "ers_user_" + hashlib.sha256(bytes(self.path)).hexdigest()[:12]
        spec: Any = importlib.util.spec_from_file_location(module_name, file)
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        with scope, wrap_user_errors(f"{self.path} failed to load"):
            exec(compile(self.code, file, "exec"), members := vars(module))
        cloudpickle.register_pickle_by_value(module)
        if self.name not in members:
            public_names = [
                key for key, value in members.items() if callable(value) and key[0] != "_"
            ]
            raise InputError(
                f"{self.path}: {make_unknown_name_error('name', self.name, public_names)}"
            )
        return members[self.name]

    def save_copy(self, file: Path) -> None:
        """Write a copy for `read_source`. `imports` go in a directory named after `file`."""
        _write_files(self.imports, file.with_suffix(""))
        write_atomically(file, self.code)


def read_source(path: Path, name: str) -> Source:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    source, directory = Source(path.resolve(), name, path.read_bytes()), path.with_suffix("")
    files = directory.rglob("*.py") if source.is_stored_copy else ()
    imports = [(file.relative_to(directory).as_posix(), file.read_bytes()) for file in files]
    return source._replace(imports=tuple(sorted(imports)))


def _normalize_newlines(text: bytes, newline: bytes = b"\n") -> bytes:
    return re.sub(rb"\r?\n", newline, text)


def split_member(text: str) -> tuple[str, str | None] | None:
    """Split `file.py:Name` into file and name. Return None if `text` has another form."""
    match = re.fullmatch(r"(.+\.py)(?::(\w+))?", text)
    return (match[1], match[2]) if match else None


@functools.cache
def _make_temporary_copy(files: Files) -> tempfile.TemporaryDirectory[str]:
    """Write `files` to a temporary directory, which the cache keeps until the process exits."""
    directory = tempfile.TemporaryDirectory(prefix="ers-")
    _write_files(files, Path(directory.name))
    return directory


def _write_files(files: Files, directory: Path) -> None:
    for name, text in files:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(directory / name, text)
