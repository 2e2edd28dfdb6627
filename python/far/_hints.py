"""Hints. Each returns at once, with False if the queue had no room for it."""

import errno
from typing import Any

from numpy.typing import ArrayLike, NDArray

from . import _library
from ._library import Call, c_name, check
from ._rows import Positions, addresses_of, has_gaps, positions_of, require_array, row_size

LONGEST_PHASE_NAME = 64


def _was_queued(status: int) -> bool:
    if status == -errno.EAGAIN:
        return False
    check(status)
    return True


def _hint(call: Call | None, array: NDArray[Any]) -> bool:
    """Covers everything from the array's lowest byte to its highest."""
    require_array(array)
    if not (call and array.nbytes):
        return True
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(reach for reach in reaches if reach < 0)
    return _was_queued(call(start, sum(map(abs, reaches)) + array.itemsize))


def prefetch_rows(array: NDArray[Any], positions: Positions) -> bool:
    if not (_library.far_prefetch_batch and (size := row_size(array))):
        return True
    addresses = addresses_of(array, positions)
    taken = _library.far_prefetch_batch(addresses.ctypes.data, addresses.size, size)
    return taken == addresses.size


def prefetch(array: NDArray[Any], indices: ArrayLike | None = None) -> bool:
    """Starts to fetch the rows for a later `take`, or without `indices` the array's pages."""
    if indices is None:
        return _hint(_library.far_prefetch, array)
    return prefetch_rows(array, positions_of(array, indices))


def pin(array: NDArray[Any]) -> bool:
    """Fetches the array and keeps it local. Unpin it before it is freed."""
    return _hint(_library.far_pin, array)


def unpin(array: NDArray[Any]) -> bool:
    """Ends a pin. Pins do not nest."""
    return _hint(_library.far_unpin, array)


def evict(array: NDArray[Any]) -> bool:
    """Starts to send the array away, even though there is room for it."""
    return _hint(_library.far_evict, array)


def cold(array: NDArray[Any]) -> bool:
    """Makes the array the first to go when room is needed."""
    return _hint(_library.far_cold, array)


def discard(array: NDArray[Any]) -> bool:
    """Gives up the contents: each whole page of the array then reads as zeros or as it was."""
    require_array(array)
    plain = not (array.dtype.hasobject or has_gaps(array.dtype))
    if not (plain and array.flags.writeable and array.flags.forc):
        raise ValueError("only a writable, contiguous array of plain values can be discarded")
    return _hint(_library.far_discard, array)


def phase(name: str) -> bool:
    """Says that the job starts the config's phase of this name."""
    encoded = c_name(name)
    if not 0 < len(encoded) <= LONGEST_PHASE_NAME:
        raise ValueError(f"the name of a phase has 1 to {LONGEST_PHASE_NAME} bytes")
    return _was_queued(_library.far_phase(encoded)) if _library.far_phase else True
