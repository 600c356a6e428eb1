"""Record declarations that serve both mypy and NumPy.

A record is a `Protocol` whose annotations carry each field's storage type. Compiled code reads the
fields as attributes, mypy checks their names, and `make_dtype` builds the structured dtype.
"""

from collections.abc import Callable, MutableSequence
from types import SimpleNamespace
from typing import Annotated, Any, Protocol, cast, get_type_hints

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

# Plain assignments, not `type` aliases, so that `make_dtype` can read the `Annotated` metadata.
Flag = Annotated[bool, np.bool_]
Int8 = Annotated[int, np.int8]
Int16 = Annotated[int, np.int16]
Int32 = Annotated[int, np.int32]
Int64 = Annotated[int, np.int64]
UInt8 = Annotated[int, np.uint8]
UInt16 = Annotated[int, np.uint16]
Float32 = Annotated[float, np.float32]
Float64 = Annotated[float, np.float64]

# An array field also specifies dtype and length, as in `Annotated[Ints, np.int8, MAX_SEATS]`.
Ints = MutableSequence[int]
Floats = MutableSequence[float]


class RecordArray[Record](Protocol):
    """The interface of a structured array in compiled code."""

    def __getitem__(self, row_index: int, /) -> Record: ...

    def __len__(self) -> int: ...


def make_dtype(record_type: type) -> np.dtype[np.void]:
    fields = get_type_hints(record_type, include_extras=True)
    return np.dtype(
        [(name, *_parse_field_metadata(*hint.__metadata__)) for name, hint in fields.items()],
        align=True,
    )


def _parse_field_metadata(dtype: Any, *metadata: object) -> list[Any]:
    return [dtype, *(shape for shape in metadata if isinstance(shape, int | tuple))]


def read_record[Record](row: np.void, _record_type: Callable[..., Record]) -> Record:
    """Copy `row` for Python code, converting to Python ints, which cannot overflow."""
    fields = {name: row[name].tolist() for name in row.dtype.names or ()}
    return cast(Record, SimpleNamespace(**fields))
