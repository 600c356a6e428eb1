"""Pickles custom functions and classes by value."""

import annotationlib
import io
import pickle
from types import FunctionType
from typing import Any, override

import cloudpickle

from ers_agents.policies.user_code.errors import PolicyError


class UserCodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that converts unresolvable annotations to strings.

    cloudpickle evaluates annotations, which fails for a name imported under `TYPE_CHECKING`.
    """

    def __init__(self) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)

    @override
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, annotationlib.ForwardRef):  # As in a dataclass's fields.
            return str, (value.__forward_arg__,)
        if isinstance(value, FunctionType):
            try:
                value.__annotations__  # noqa: B018
            except NameError:
                text_format = annotationlib.Format.STRING
                value.__annotations__ = annotationlib.get_annotations(value, format=text_format)
        return super().reducer_override(value)


def serialize_policy(policy: object, name: str) -> bytes:
    pickler = UserCodePickler()
    try:
        pickler.dump(policy)
    except (pickle.PicklingError, TypeError) as error:
        raise PolicyError(f"the policy {name} cannot be pickled for a worker: {error}") from error
    return pickler.file.getvalue()
