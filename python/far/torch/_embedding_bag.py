"""Gathers a batch's rows into a small table, and lets PyTorch's own kernels pool those."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from . import _tables


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, indices: Tensor, sparse: bool) -> Tensor:
        context.save_for_backward(indices)
        context.shape, context.sparse = table.shape, sparse
        return _tables.take(table, indices)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (indices,), (rows,) = context.saved_tensors, gradients
        if rows.is_sparse:
            indices, rows = indices[rows._indices()[0]], rows._values()
        else:
            # The optimizer must not see the caller reuse its input.
            indices = indices.clone()
        gradient = _tables.sparse_rows(indices, rows, context.shape)
        return gradient if context.sparse else gradient.to_dense(), None, None


class EmbeddingBag(torch.nn.EmbeddingBag):
    """A `torch.nn.EmbeddingBag` whose table lies in `section`.

    Its gradient is sparse by default, and in every mode. Given weights are copied.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = True,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        section: str = "default",
    ) -> None:
        if scale_grad_by_freq:
            raise ValueError("far.torch.EmbeddingBag does not support scale_grad_by_freq")
        shape, like = (num_embeddings, embedding_dim), torch.empty(0, device=device, dtype=dtype)
        if _weight is None:
            table = _tables.zeros(shape, like.dtype, section, like.device)
        else:
            table = _tables.moved(_weight, section)
        first = (*shape, max_norm, norm_type, scale_grad_by_freq, mode, sparse)
        super().__init__(*first, table, include_last_offset, padding_idx)
        self.section = section
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = True,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        *,
        section: str = "default",
    ) -> Self:
        if embeddings.dim() != 2:
            raise ValueError(f"embeddings must have 2 dimensions, not {embeddings.dim()}")
        rows, columns = embeddings.shape
        options = (max_norm, norm_type, scale_grad_by_freq, mode, sparse)
        bag = cls(
            rows, columns, *options, embeddings, include_last_offset, padding_idx, section=section
        )
        bag.weight.requires_grad = not freeze
        return bag

    def prefetch(self, indices: Tensor) -> bool:
        """Starts to fetch the rows of a later batch. False if the queue took only some."""
        return not self.weight.is_cpu or _tables.prefetch(self.weight, indices)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        table = self.weight
        if not table.is_cpu:
            return super().forward(input, offsets, per_sample_weights)
        indices = _tables.integers(input).reshape(-1)
        if self.max_norm is not None:
            self._limit_norms(indices.unique(), self.max_norm)
        places, padding = torch.arange(len(indices), dtype=indices.dtype, device="cpu"), None
        if self.padding_idx is not None:
            # One more row, even if nothing is padded: PyTorch then uses another kernel.
            padding = len(indices)
            places.masked_fill_(indices == self.padding_idx, padding)
            indices = torch.cat([indices, indices.new_full([1], self.padding_idx)])
        if table.requires_grad and torch.is_grad_enabled():
            rows = _Gather.apply(table, indices, self.sparse)
        else:
            rows = _tables.take(table, indices)
        return torch.nn.functional.embedding_bag(
            places.view(input.shape),
            rows,
            offsets,
            mode=self.mode,
            sparse=self.mode != "max",
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )

    def _limit_norms(self, distinct: Tensor, most: float) -> None:
        rows = _tables.take(self.weight, distinct)
        torch.embedding_renorm_(rows, torch.arange(len(rows), device="cpu"), most, self.norm_type)
        _tables.put(self.weight, distinct, rows)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, section={self.section!r}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickling and deepcopy make the table wherever PyTorch allocates."""
        super().__setstate__(state)
        self.weight.data = _tables.moved(self.weight.data, self.section)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """So do conversions, such as double() and to()."""
        before = self.weight.data_ptr()
        super()._apply(fn, recurse)
        if self.weight.data_ptr() != before:
            self.weight.data = _tables.moved(self.weight.data, self.section)
        return self
