"""Format versioning and atomic writes, shared by every storage format."""

import contextlib
import contextvars
import functools
import importlib.metadata
import json
import os
import platform
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pydantic

from ers_env.errors import InputError
from ers_env.utils.settings import format_validation_error

ENVIRONMENT_VERSION = "ERS-v0"
PARTIAL_SUFFIX = ".partial"
_legacy_validation = contextvars.ContextVar("legacy_validation", default=False)


@functools.cache
def get_versions(*libraries: str) -> dict[str, str]:
    """Return the versions of the environment, Python, the core packages and `libraries`."""
    names = ("ers-env", "numpy", "numba", *libraries)
    versions = {name: importlib.metadata.version(name) for name in names}
    return {"environment": ENVIRONMENT_VERSION, "python": platform.python_version(), **versions}


class StoredModel(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True)


def write_atomically(path: Path, content: bytes, overwrite: bool = True) -> None:
    temporary_path = path.with_name(f".{os.getpid()}-{threading.get_native_id()}{PARTIAL_SUFFIX}")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not overwrite:
            path.touch(exist_ok=False)  # Raises if `path` was created since `check_destination`.
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def check_destination(path: Path, *suffixes: str, overwrite: bool) -> None:
    """Raise if `path` cannot or must not be written. Call this before computing its content."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the file name must end in {', '.join(suffixes)}")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"cannot write {path}: expected a file in a writable directory")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists: choose another name, or add --overwrite to replace it")


def check_format(header: object, max_version: int, source: object) -> None:
    """Raise unless the `format` of `header` is between 1 and `max_version`."""
    version = header.get("format") if isinstance(header, Mapping) else None
    if version is None:
        raise InputError(f"{source}: missing format version; not written by ers-env")
    if version not in range(1, max_version + 1):
        raise InputError(
            f"{source}: unsupported format {version!r}, expected at most {max_version}; "
            "upgrade ers-env"
        )


def parse_json(content: bytes, source: object) -> Any:
    try:
        return json.loads(content)
    except (RecursionError, ValueError) as error:
        raise InputError(f"{source}: not readable as JSON: {error}") from None


@contextlib.contextmanager
def enable_legacy_validation() -> Iterator[None]:
    """Accept data that an earlier release stored, even if it is now invalid as new input."""
    token = _legacy_validation.set(True)
    try:
        yield
    finally:
        _legacy_validation.reset(token)


def is_legacy_validation() -> bool:
    return _legacy_validation.get()


def parse_versioned_data[Model: pydantic.BaseModel](
    stored: Any, model: type[Model], max_version: int, source: object
) -> Model:
    """Validate the format version of `stored`, then validate its contents against `model`."""
    check_format(stored, max_version, source)
    try:
        with enable_legacy_validation():
            return model.model_validate(stored)
    except pydantic.ValidationError as error:
        raise InputError(format_validation_error(error, source)) from None


def read_json[Model: pydantic.BaseModel](path: Path, model: type[Model], max_version: int) -> Model:
    return parse_versioned_data(parse_json(path.read_bytes(), path), model, max_version, path)
