"""A model of DLRM's shape in PyTorch: dlrm.py native|far BYTES_OF_TABLES BATCHES_IN_A_TASK

The layers and the batch are those of DLRM's reference script for the Criteo Terabyte data.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from tasks import ALL_BUT_ONE, CORES, serve

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))

import far.torch  # noqa: E402

TABLES = 26
COLUMNS = 64
BOTTOM = (13, 512, 256, COLUMNS)
TOP = (COLUMNS + (TABLES + 1) * TABLES // 2, 512, 512, 256, 1)
BATCH = 2048
ZIPF = 0.99


@dataclass(frozen=True)
class Batch:
    dense: torch.Tensor
    keys: torch.Tensor
    """One for each table and sample, as in Criteo's data."""
    clicks: torch.Tensor


def layers(sizes: tuple[int, ...]) -> list[Any]:
    return [part for pair in pairwise(sizes) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())]


class Model:
    def __init__(self, rows: int, in_far: bool) -> None:
        bag: Any = partial(far.torch.EmbeddingBag, section="tables")
        bag = bag if in_far else torch.nn.EmbeddingBag
        self.in_far = in_far
        self.tables = [bag(rows, COLUMNS, mode="sum", sparse=True) for _ in range(TABLES)]
        for table in self.tables:
            torch.nn.init.uniform_(table.weight, -(rows**-0.5), rows**-0.5)
        self.bottom = torch.nn.Sequential(*layers(BOTTOM))
        self.top = torch.nn.Sequential(*layers(TOP)[:-1], torch.nn.Sigmoid())
        self.weights = list(torch.nn.ModuleList([*self.tables, self.bottom, self.top]).parameters())
        self.optimizer = (far.torch.SGD if in_far else torch.optim.SGD)(self.weights, lr=0.1)
        self.offsets = torch.arange(BATCH)
        self.pairs = torch.tril_indices(TABLES + 1, TABLES + 1, offset=-1)

    def look_up(self, batch: Batch) -> list[torch.Tensor]:
        return [bag(keys, self.offsets) for bag, keys in zip(self.tables, batch.keys, strict=True)]

    def predictions(self, batches: list[Batch]) -> Iterator[torch.Tensor]:
        for batch, coming in zip(batches, [*batches[1:], None], strict=True):
            rows = self.look_up(batch)
            if self.in_far and coming:
                for table, keys in zip(self.tables, coming.keys, strict=True):
                    table.prefetch(keys)
            dense = self.bottom(batch.dense)
            features = torch.stack([dense, *rows], dim=1)
            dots = torch.bmm(features, features.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
            yield self.top(torch.cat([dense, dots], dim=1))

    def infer(self, batches: list[Batch]) -> list[torch.Tensor]:
        with torch.no_grad():
            return list(self.predictions(batches))

    def train(self, batches: list[Batch]) -> list[torch.Tensor]:
        outputs = []
        for batch, predicted in zip(batches, self.predictions(batches), strict=True):
            self.optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy(predicted, batch.clicks).backward()
            self.optimizer.step()
            outputs.append(predicted.detach())
        return outputs


class Samples:
    """Each table has its own order of popularity, so that popular rows do not share pages."""

    def __init__(self, rows: int) -> None:
        self.shares = (torch.arange(1, rows + 1, dtype=torch.float64) ** -ZIPF).cumsum(0)
        self.orders = torch.stack([torch.randperm(rows) for _ in range(TABLES)])

    def draw(self) -> Batch:
        points = torch.rand(TABLES, BATCH, dtype=torch.float64) * self.shares[-1]
        keys = self.orders.gather(1, torch.searchsorted(self.shares, points))
        return Batch(torch.rand(BATCH, BOTTOM[0]), keys, torch.rand(BATCH, 1).round())


def digest_of(tensors: list[torch.Tensor]) -> bytes:
    return b"".join(hashlib.sha256(tensor.detach().numpy().data).digest() for tensor in tensors)


def main(kind: str, size: str, count: str) -> None:
    torch.manual_seed(1)
    rows = int(size) // (TABLES * COLUMNS * 4)
    model, samples = Model(rows, kind == "far"), Samples(rows)
    batches: list[Batch] = []

    def draw() -> list[torch.Tensor]:
        batches[:] = [samples.draw() for _ in range(int(count))]
        return []

    def warm_up() -> list[torch.Tensor]:
        torch.set_num_threads(ALL_BUT_ONE)
        with torch.no_grad():
            return [torch.stack(model.look_up(samples.draw())).sum() for _ in range(4 * int(count))]

    def run(work: Callable[[list[Batch]], Any], threads: int) -> Any:
        torch.set_num_threads(threads)
        return work(batches)

    tasks = {"draw": draw, "warm-up": warm_up, "weights": lambda: model.weights}
    for name, work in [("infer", model.infer), ("train", model.train)]:
        tasks[name] = partial(run, work, ALL_BUT_ONE)
        tasks[f"{name}-all-cores"] = partial(run, work, CORES)
    serve(tasks, digest_of)


if __name__ == "__main__":
    main(*sys.argv[1:])
