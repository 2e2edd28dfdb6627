"""NumPy arrays in far memory. Outside `far run`, most calls fall back to NumPy or do nothing.

PyTorch's part is `far.torch`, which must be imported by itself.
"""

from ._arrays import array, empty, zeros
from ._hints import cold, discard, evict, phase, pin, prefetch, unpin
from ._library import API_VERSION
from ._regions import share_open, share_put
from ._rows import put, take
from ._stats import Stats, stats

__all__ = [
    "API_VERSION",
    "Stats",
    "array",
    "cold",
    "discard",
    "empty",
    "evict",
    "phase",
    "pin",
    "prefetch",
    "put",
    "share_open",
    "share_put",
    "stats",
    "take",
    "unpin",
    "zeros",
]
