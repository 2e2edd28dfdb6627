"""The package's arrays and rows, for tensors on the CPU."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _arrays, _hints, _rows


def _as_array(tensor: Tensor) -> NDArray[Any]:
    plain = tensor.detach()
    # NumPy has no bfloat16.
    if plain.dtype == torch.bfloat16:
        plain = plain.view(torch.int16)
    array: NDArray[Any] = plain.numpy()
    return array


def _positions(array: NDArray[Any], indices: Tensor) -> _rows.Positions:
    return _rows.positions_of(array, indices.numpy(), from_end=False)


def integers(indices: Tensor) -> Tensor:
    if indices.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"indices must be int32 or int64, not {indices.dtype}")
    return indices


def zeros(shape: tuple[int, ...], dtype: torch.dtype, section: str, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    array = _arrays.zeros(shape, f"i{dtype.itemsize}", section=section)
    return torch.from_numpy(array).view(dtype)


def moved(tensor: Tensor, section: str) -> Tensor:
    """A copy in the section, unless that would take it off its device or stop its sharing."""
    if not tensor.is_cpu or tensor.is_shared():
        return tensor
    return zeros(tensor.shape, tensor.dtype, section, tensor.device).copy_(tensor.detach())


def take(table: Tensor, indices: Tensor) -> Tensor:
    array = _as_array(table)
    return torch.from_numpy(_rows.gather(array, _positions(array, indices))).view(table.dtype)


def put(table: Tensor, indices: Tensor, rows: Tensor) -> None:
    """`rows` came from take(), with the same indices."""
    array = _as_array(table)
    _rows.scatter(array, _positions(array, indices), _as_array(rows))
    # Autograd must learn of the change, to refuse a backward pass that needs the old values.
    torch.autograd.graph.increment_version(table)


def prefetch(table: Tensor, indices: Tensor) -> bool:
    array = _as_array(table)
    return _hints.prefetch_rows(array, _positions(array, integers(indices)))


def sparse_rows(indices: Tensor, rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.sparse_coo_tensor(indices[None], rows, shape, check_invariants=False)
