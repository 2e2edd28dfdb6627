"""Shared regions as NumPy arrays. Unlike the other calls, these need `far run`."""

import ctypes
import errno
import math
import os
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._arrays import Block, Shape
from ._library import (
    c_name,
    far_share_create,
    far_share_open,
    far_share_seal,
    far_share_write,
    munmap,
)

CAUSES = {
    errno.ENOENT: "there is no region of that name",
    errno.EEXIST: "that name is taken",
    errno.EBUSY: "the region is not sealed yet",
    errno.EACCES: "its owner has not admitted this host or this user",
    errno.ENOKEY: "fard lacks the region's share key",
    errno.ENAMETOOLONG: "a region's name has up to 255 bytes",
    errno.ENOSPC: "the pool has no room for the region",
    errno.EDQUOT: "the region would pass this user's limit on the nodes",
    errno.EIO: "the nodes do not answer, or have lost some of the region",
    errno.ENOTCONN: "shared regions need fard and libfar.so; start this with far run",
}


def _failure(code: int, name: str) -> OSError:
    return OSError(code, CAUSES.get(code) or os.strerror(code), name)


def _plain(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.hasobject:
        raise TypeError(f"a region cannot hold {dtype}, whose values lie elsewhere")
    return dtype


def share_open(
    name: str, dtype: DTypeLike = np.uint8, shape: Shape | None = None, *, offset: int = 0
) -> NDArray[Any]:
    """Maps a region, from `offset` bytes on. A write changes only this process's copy."""
    element = _plain(np.dtype(dtype))
    if not (far_share_open and munmap):
        raise _failure(errno.ENOTCONN, name)
    size = ctypes.c_size_t()
    if not (address := far_share_open(c_name(name), ctypes.byref(size))):
        raise _failure(ctypes.get_errno(), name)
    block = Block(address, size.value)
    # Other exit handlers may still use the array.
    weakref.finalize(block, munmap, address, size.value).atexit = False
    if shape is None:
        return np.frombuffer(np.asarray(block), element, offset=offset)
    given: Any = shape
    count = math.prod(given) if np.iterable(given) else given
    return np.frombuffer(np.asarray(block), element, count, offset).reshape(given)


def _listed(items: Iterable[object] | str) -> bytes:
    return c_name(items if isinstance(items, str) else ",".join(map(str, items)))


def share_put(
    name: str,
    values: ArrayLike,
    *,
    hosts: Iterable[str] | str = (),
    users: Iterable[int | str] | str = (),
) -> None:
    """Makes a region of an array's bytes, in C order, and seals it."""
    source = np.ascontiguousarray(values)
    _plain(source.dtype)
    if not (far_share_create and far_share_write and far_share_seal):
        raise _failure(errno.ENOTCONN, name)
    writer = far_share_create(c_name(name), source.nbytes, _listed(hosts), _listed(users))
    if writer < 0:
        raise _failure(-writer, name)
    try:
        if status := far_share_write(writer, source.ctypes.data, source.nbytes):
            raise _failure(-status, name)
    except BaseException:
        os.close(writer)
        raise
    if status := far_share_seal(writer):
        raise _failure(-status, name)
