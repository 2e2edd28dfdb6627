"""The calls of far.h, from the libfar.so that the process started with.

The library replaces malloc, so loading it now would be too late. A call that it lacks is None.
"""

import ctypes
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int32, c_size_t, c_void_p

_process = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None

API_VERSION: int = getattr(_process, "far_api_version", lambda: 0)()
"""That of the loaded libfar.so, or 0 without one."""

DEFAULT_SECTION = 0
WHOLE_JOB = -1

Call = Callable[..., int]


def _find(name: str, *arguments: type, gives: type = c_int, since: int = 1) -> Call | None:
    if _process is None or since > API_VERSION:
        return None
    function = _process[name]
    function.argtypes, function.restype = arguments, gives
    return function


far_section = _find("far_section", c_char_p, gives=c_int32)
far_alloc = _find("far_alloc", c_int32, c_size_t, c_size_t, gives=c_void_p)
far_free = _find("far_free", c_void_p)
far_prefetch = _find("far_prefetch", c_void_p, c_size_t)
far_prefetch_batch = _find("far_prefetch_batch", c_void_p, c_size_t, c_size_t, gives=c_size_t)
far_gather = _find("far_gather", c_void_p, c_size_t, c_size_t, c_void_p, since=2)
far_scatter = _find("far_scatter", c_void_p, c_size_t, c_size_t, c_void_p, since=2)
far_pin = _find("far_pin", c_void_p, c_size_t)
far_unpin = _find("far_unpin", c_void_p, c_size_t)
far_evict = _find("far_evict", c_void_p, c_size_t)
far_cold = _find("far_cold", c_void_p, c_size_t)
far_discard = _find("far_discard", c_void_p, c_size_t)
far_phase = _find("far_phase", c_char_p)
far_stats = _find("far_stats", c_int32, c_void_p, c_size_t)
far_share_open = _find("far_share_open", c_char_p, c_void_p, gives=c_void_p, since=3)
far_share_create = _find("far_share_create", c_char_p, c_size_t, c_char_p, c_char_p, since=3)
far_share_write = _find("far_share_write", c_int, c_void_p, c_size_t, since=3)
far_share_seal = _find("far_share_seal", c_int, since=3)
munmap = _find("munmap", c_void_p, c_size_t)
madvise = _find("madvise", c_void_p, c_size_t, c_int)


def check(status: int) -> None:
    if status:
        raise OSError(-status, os.strerror(-status))


def c_name(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    if "\0" in name:
        raise ValueError(f"the name {name!r} has a null character")
    return name.encode()


def section_number(name: str) -> int:
    encoded = c_name(name)
    return far_section(encoded) if far_section else DEFAULT_SECTION
