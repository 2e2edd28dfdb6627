"""Arrays in a named section. Each has whole pages to itself, so a hint touches no neighbour."""

import math
import mmap
import operator
import sys
import weakref
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._library import far_alloc, far_free, madvise, section_number

Shape = SupportsIndex | Sequence[SupportsIndex]
PAGE = mmap.PAGESIZE


class Block:
    """The base of every view, so it lives as long as the last of them."""

    def __init__(self, address: int, size: int) -> None:
        data = (address, False)
        self.__array_interface__ = {"version": 3, "data": data, "shape": (size,), "typestr": "|u1"}


def _pages(size: int, section: int, zeroed: bool) -> NDArray[np.uint8]:
    if not (far_alloc and far_free and madvise):
        spare = (np.zeros if zeroed else np.empty)(size + PAGE, np.uint8)
        return spare[-spare.ctypes.data % PAGE :][:size]
    address = far_alloc(section, size, PAGE)
    if not address:
        raise MemoryError(f"cannot allocate {size:,} bytes")
    block = Block(address, size)
    # Other exit handlers may still use the array.
    weakref.finalize(block, far_free, address).atexit = False
    pages = np.asarray(block)
    # Writing the zeros would bring in every page. The kernel refuses this for locked memory.
    if zeroed and madvise(address, size, mmap.MADV_DONTNEED) != 0:
        pages.fill(0)
    return pages


def _allocate(shape: Shape, dtype: DTypeLike, section: str, zeroed: bool) -> NDArray[Any]:
    element = np.empty((), dtype)
    if element.dtype.hasobject:
        raise TypeError(f"a section cannot hold {element.dtype}, whose values lie elsewhere")
    given: Any = shape
    lengths = (*map(operator.index, given if np.iterable(given) else [given]), *element.shape)
    size = math.prod(lengths) * element.itemsize
    if min(lengths, default=0) < 0 or size > sys.maxsize - 2 * PAGE:
        raise ValueError(f"no array of {element.dtype} can have the shape {lengths}")
    pages = _pages(max(size + -size % PAGE, PAGE), section_number(section), zeroed)
    return np.ndarray(lengths, element.dtype, pages)


def empty(shape: Shape, dtype: DTypeLike = float, *, section: str = "default") -> NDArray[Any]:
    """As `numpy.empty`. A name that the job's config lacks means the default section."""
    return _allocate(shape, dtype, section, zeroed=False)


def zeros(shape: Shape, dtype: DTypeLike = float, *, section: str = "default") -> NDArray[Any]:
    """As `numpy.zeros`. A page takes no memory until it is used."""
    return _allocate(shape, dtype, section, zeroed=True)


def array(
    values: ArrayLike, dtype: DTypeLike | None = None, *, section: str = "default"
) -> NDArray[Any]:
    """A copy of `values`, in C order."""
    source = np.asarray(values, dtype)
    copy = empty(source.shape, source.dtype, section=section)
    copy[...] = source
    return copy
