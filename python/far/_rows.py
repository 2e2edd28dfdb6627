"""Reads and writes rows by far_gather and far_scatter. A row is `array[i]`."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import check, far_gather, far_scatter

Element = TypeVar("Element", bound=np.generic)
Positions = NDArray[np.intp]

# Other subclasses, such as masked arrays, are more than their bytes.
_PLAIN = (np.ndarray, np.memmap)


def require_array(array: object) -> None:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"expected a NumPy array, not {type(array).__name__}")


def positions_of(array: NDArray[Any], indices: ArrayLike, *, from_end: bool = True) -> Positions:
    """Checked, and never negative. With `from_end`, -1 is the last row."""
    require_array(array)
    if array.ndim == 0:
        raise IndexError("an array with no dimensions has no rows")
    index, rows = np.asarray(indices), len(array)
    if index.dtype.kind == "b":
        if index.shape != (rows,):
            raise IndexError(f"a mask of shape {index.shape} does not fit {rows} rows")
        return np.flatnonzero(index)
    # NumPy gives an empty list the type float.
    if index.dtype.kind not in "iu" and (index.size or index is indices):
        raise IndexError(f"indices must be integers or booleans, not {index.dtype}")
    low, high = (int(index.min()), int(index.max())) if index.size else (0, -1)
    if high >= rows or low < (-rows if from_end else 0):
        raise IndexError(f"index {high if high >= rows else low} is out of bounds for {rows} rows")
    positions = index.astype(np.intp, copy=False)
    return np.where(positions < 0, positions + rows, positions) if low < 0 else positions


def row_size(array: NDArray[Any]) -> int:
    """In bytes, or 0 if a row is not one run of plain bytes."""
    if type(array) not in _PLAIN or array.dtype.hasobject:
        return 0
    first = array[:1]
    return first.nbytes if first.flags.c_contiguous else 0


def addresses_of(array: NDArray[Any], positions: Positions) -> Positions:
    addresses = positions.ravel() * array.strides[0]
    addresses += array.ctypes.data
    return addresses


def has_gaps(dtype: np.dtype[Any]) -> bool:
    """In a view of some fields, the gaps are the other fields."""
    if dtype.base.fields is None:
        return False
    end = 0
    for field, offset, *_ in (dtype.base.fields[name] for name in dtype.base.names or ()):
        if offset != end or has_gaps(field):
            return True
        end += field.itemsize
    return end != dtype.base.itemsize


def _is_buffer_for(array: NDArray[Any], other: NDArray[Any]) -> bool:
    return (
        type(other) in _PLAIN
        and other.dtype == array.dtype
        and other.flags.c_contiguous
        and not np.may_share_memory(array, other)
    )


def gather(array: NDArray[Any], positions: Positions, out: NDArray[Any] | None = None) -> Any:
    """`out` is a contiguous buffer of the right type and size, and may go unused."""
    if not (far_gather and (size := row_size(array))):
        return array[positions]
    if out is None:
        out = np.empty(positions.shape + array.shape[1:], array.dtype)
    addresses = addresses_of(array, positions)
    check(far_gather(addresses.ctypes.data, addresses.size, size, out.ctypes.data))
    return out


def scatter(array: NDArray[Any], positions: Positions, rows: NDArray[Any]) -> None:
    """`rows` is a contiguous buffer of the right type and size."""
    if far_scatter and (size := row_size(array)) and not has_gaps(array.dtype):
        addresses = addresses_of(array, positions)
        check(far_scatter(addresses.ctypes.data, addresses.size, size, rows.ctypes.data))
    else:
        # With more dimensions, NumPy chooses the order in which repeated rows are written.
        array[positions.ravel()] = rows.reshape(positions.size, *array.shape[1:])


def take(
    array: NDArray[Element], indices: ArrayLike, out: NDArray[Any] | None = None
) -> NDArray[Element]:
    """A copy of `array[indices]`. With `out`, it is cast as by `numpy.copyto` and put there."""
    positions = positions_of(array, indices)
    if out is None:
        taken: NDArray[Element] = gather(array, positions)
        return taken[()] if positions.ndim == 0 and row_size(array) else taken
    require_array(out)
    if out.shape != (shape := positions.shape + array.shape[1:]):
        raise ValueError(f"out has the shape {out.shape}, and the rows have {shape}")
    direct = _is_buffer_for(array, out) and out.flags.writeable and not has_gaps(out.dtype)
    rows = gather(array, positions.ravel(), out if direct else None)
    if rows is not out:
        np.copyto(out, rows.reshape(shape))
    return out


def put(array: NDArray[Any], indices: ArrayLike, values: ArrayLike) -> None:
    """As `array[indices] = values`. The last value for a repeated index stays."""
    positions = positions_of(array, indices)
    if not array.flags.writeable:
        raise ValueError("the array is read-only")
    if type(array) not in _PLAIN:
        array[positions] = values
        return
    shape = positions.shape + array.shape[1:]
    if isinstance(values, np.ndarray) and values.shape == shape and _is_buffer_for(array, values):
        rows = values
    else:
        # A cast that fails halfway has then changed nothing.
        rows = np.empty(shape, array.dtype)
        rows[()] = values
    scatter(array, positions, rows)
