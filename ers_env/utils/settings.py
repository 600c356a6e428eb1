"""Lenient parsing of settings, with errors that name the key and the cause."""

import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeGuard, get_args, get_origin

import pydantic
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from ers_env.errors import InputError, add_error_context, make_unknown_name_error

YAML_SUFFIXES = (".yaml", ".yml")

_SEPARATORS = re.compile(r"[\s_-]+")


def normalize_name(text: object) -> str:
    """Normalize case, separators and `color`, so that `Top-Bottom` becomes `top_bottom`."""
    return _SEPARATORS.sub("_", str(text).strip().lower()).replace("color", "colour")


def validate_choice(category: str, name: object, choices: Iterable[str]) -> str:
    """Return the normalized `name`, or raise if it is not in `choices`."""
    choices = list(choices)
    if normalize_name(name) not in choices:
        raise make_unknown_name_error(category, name, choices)
    return normalize_name(name)


def is_sequence(value: object) -> TypeGuard[Sequence[Any]]:
    """Accept any sequence except str and bytes, since Hydra's lists are not `list` instances."""
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def normalize_keys(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """Return `settings` with normalized keys, or raise if two keys collide."""
    normalized: dict[str, Any] = {}
    for key, value in settings.items():
        if normalize_name(key) in normalized:
            raise InputError(f"duplicate key {normalize_name(key)!r}")
        normalized[normalize_name(key)] = value
    return normalized


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {str(value).lower()}")
    return value


Integer = Annotated[int, pydantic.BeforeValidator(_reject_bool)]
Number = Annotated[float, pydantic.BeforeValidator(_reject_bool)]


class Settings(pydantic.BaseModel):
    """A frozen, validated group of settings whose keys and choices are normalized."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _normalize_settings(cls, raw_settings: Any) -> Any:
        if not isinstance(raw_settings, Mapping):
            raise ValueError(
                f"expected a mapping with keys in ({', '.join(cls.model_fields)}), "
                f"got {raw_settings!r}"
            )
        settings = normalize_keys(raw_settings)
        for key, value in settings.items():
            annotation = cls.model_fields[validate_choice("key", key, cls.model_fields)].annotation
            if get_origin(annotation) is Literal:
                settings[key] = validate_choice(key, value, get_args(annotation))
        return settings

    @classmethod
    def parse(cls, settings: Any, source: object = None) -> Self:
        """Build from a mapping, raising one `InputError` that names `source` and the key."""
        if isinstance(settings, cls):
            return settings
        try:
            return cls.model_validate(settings)
        except pydantic.ValidationError as error:
            raise InputError(format_validation_error(error, source)) from None

    def replace_settings(self, **settings: Any) -> Self:
        """Return a revalidated copy with `settings` replaced."""
        return self.parse({key: getattr(self, key) for key in self.model_fields_set} | settings)


def format_validation_error(error: pydantic.ValidationError, source: object = None) -> str:
    """Format the first validation failure in `error` on one line."""
    first_error = error.errors()[0]
    if first_error["type"] == "value_error":
        cause = str(first_error["ctx"]["error"])
    elif first_error["type"] == "missing":
        cause = "this key is required"
    else:
        cause = f"{first_error['msg'].removeprefix('Input ')}, got {first_error['input']!r:.60}"
    key = ".".join(map(str, first_error["loc"]))
    return ": ".join(str(part) for part in (source, key, cause) if part)


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~` in `path`. Unlike `Path.expanduser`, this accepts an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def parse_yaml(text: str | bytes, source: object) -> Any:
    """Parse `text` as YAML, raising an `InputError` that names `source`."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1
        is_indicator_error = re.search(r"tag|alias|alphabetic|mapping keys", f"{error.problem}")
        hint = "; put a value that starts with !, * or ? in quotes" if is_indicator_error else ""
        raise InputError(f"{source}: line {line_number}: {error.problem}{hint}") from None
    except (YAMLError, ValueError) as error:
        raise InputError(f"{source}: not readable as YAML: {error}") from None
    except Exception as error:  # Building a value can raise anything, as `!!bool x` does.
        raise InputError(
            f"{source}: not readable as YAML: a value does not match its !!tag, or is nested too "
            f"deeply ({error!r:.60}); remove the tag or the nesting"
        ) from None


def read_settings(path: Path) -> dict[str, Any]:
    """Read a YAML mapping and normalize its keys. A comment-only file yields `{}`."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not content.strip():
        raise InputError(f"{path}: the file is empty")
    settings = parse_yaml(content, path)
    if not isinstance(settings, Mapping | None):
        raise InputError(f"{path}: expected lines of 'key: value', got {settings!r:.60}")
    with add_error_context(path):
        return normalize_keys(settings or {})


def to_yaml(settings: Mapping[str, Any]) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(dict(settings), stream)
    return stream.getvalue()
