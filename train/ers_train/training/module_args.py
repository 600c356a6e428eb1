"""Converting `network.args` to the types of a module's parameters.

YAML 1.2 reads `no` and `off` as strings, which a module would take as true.
"""

import annotationlib
import inspect
from typing import Any, Union, get_args, get_origin

import pydantic

from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.backbone import load_module_class
from ers_env.errors import InputError
from ers_env.utils.settings import Integer, Number

_VALIDATED_TYPES: dict[type, Any] = {bool: bool, int: Integer | Number, float: Number}
_BOOLEAN_WORDS = ("yes", "no", "on", "off", "y", "n", "true", "false")


def convert_module_args(architecture: Architecture) -> dict[str, Any]:
    """Return `architecture.args`, with flags and numbers converted to the declared types."""
    if not architecture.args:
        return {}
    constructor = load_module_class(architecture).__init__
    signature = inspect.signature(constructor, annotation_format=annotationlib.Format.FORWARDREF)
    return {
        name: _convert_value(f"network.args.{name}", value, signature.parameters.get(name))
        for name, value in architecture.args.items()
    }


def _convert_value(key: str, value: Any, parameter: inspect.Parameter | None) -> Any:
    expected_type = _infer_type(parameter) if parameter else None
    if expected_type is None and _has_boolean_word(value):
        raise InputError(
            f"{key}: {value!r} would be passed as text: write true or false, or annotate the "
            "parameter as str"
        )
    is_ambiguous = isinstance(value, str | bool) or (expected_type is bool and value is not None)
    if expected_type is None or expected_type not in _VALIDATED_TYPES or not is_ambiguous:
        return value
    try:
        return pydantic.TypeAdapter(_VALIDATED_TYPES[expected_type]).validate_python(value)
    except pydantic.ValidationError:
        raise InputError(f"{key} must be of type {expected_type.__name__}, got {value!r}") from None


def _infer_type(parameter: inspect.Parameter) -> type | None:
    """Return the first of str, bool, int and float that the annotation or the default has."""
    annotation = parameter.annotation
    declared_types = (
        (annotation, *get_args(annotation)) if get_origin(annotation) in (None, Union) else ()
    )
    declared_types += (type(parameter.default),)
    return next((cls for cls in (str, bool, int, float) if cls in declared_types), None)


def _has_boolean_word(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_has_boolean_word, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value.lower() in _BOOLEAN_WORDS
