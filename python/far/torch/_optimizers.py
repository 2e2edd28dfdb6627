"""Optimizers that gather the rows of a sparse gradient, change them, and scatter them back.

They do PyTorch's own arithmetic in its order, so that the results are the same.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from . import _tables

Parameters = Iterable[Tensor] | Iterable[dict[str, Any]]


def _goes_by_row(gradient: Tensor) -> bool:
    return bool(gradient.is_sparse and gradient.is_cpu and gradient.sparse_dim() == 1)


class _RowOptimizer(torch.optim.Optimizer, ABC):
    def __init__(self, params: Parameters, **defaults: Any) -> None:
        for name in ("lr", "eps"):
            if not defaults.get(name, 0) >= 0:
                raise ValueError(f"{name} must be at least 0, not {defaults[name]}")
        super().__init__(params, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, group)
        return loss

    @abstractmethod
    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None: ...


class SGD(_RowOptimizer):
    """As `torch.optim.SGD` without momentum or weight decay, which would change every row."""

    def __init__(self, params: Parameters, lr: float = 1e-3) -> None:
        super().__init__(params, lr=lr)

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        if not _goes_by_row(gradient):
            parameter.add_(gradient, alpha=-group["lr"])
            return
        distinct, places = gradient._indices()[0].unique(return_inverse=True)
        rows = _tables.take(parameter, distinct)
        rows.add_(_tables.sparse_rows(places, gradient._values(), rows.shape), alpha=-group["lr"])
        _tables.put(parameter, distinct, rows)


class Adagrad(_RowOptimizer):
    """As `torch.optim.Adagrad`. A parameter's sums are as large as it is, and lie in `section`."""

    def __init__(
        self, params: Parameters, lr: float = 1e-2, *, eps: float = 1e-10, section: str = "default"
    ) -> None:
        super().__init__(params, lr=lr, eps=eps, section=section)

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, lr, eps = self.state[parameter], group["lr"], group["eps"]
        if not state:
            shape, dtype = parameter.shape, parameter.dtype
            state["sum"] = _tables.zeros(shape, dtype, group["section"], parameter.device)
        if not _goes_by_row(gradient):
            dense = gradient.to_dense()
            roots = state["sum"].addcmul_(dense, dense).sqrt().add_(eps)
            parameter.addcdiv_(dense, roots, value=-lr)
            return
        gradient = gradient.coalesce()
        distinct, values = gradient.indices()[0], gradient.values()
        sums = _tables.take(state["sum"], distinct).add_(values.pow(2))
        _tables.put(state["sum"], distinct, sums)
        rows = _tables.take(parameter, distinct).add_(values / sums.sqrt_().add_(eps), alpha=-lr)
        _tables.put(parameter, distinct, rows)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """load_state_dict() ends here too, with the sums wherever PyTorch allocated them."""
        super().__setstate__(state)
        for group in self.param_groups:
            section = group.setdefault("section", self.defaults["section"])
            for own in filter(None, map(self.state.get, group["params"])):
                own["sum"] = _tables.moved(own["sum"], section)
