"""Embedding tables for PyTorch that are read and trained by row, and never by page."""

from ._embedding_bag import EmbeddingBag
from ._optimizers import SGD, Adagrad

__all__ = ["SGD", "Adagrad", "EmbeddingBag"]
