"""A report in pandas on ROWS random sales: a join, two group-bys, a filter and a sort."""

import sys
from typing import Any

import numpy
import pandas
from tasks import serve

CUSTOMERS = 100_000
PRODUCTS = 1_000
REGIONS = 50
DAYS = 365


def report(sales: Any, customers: Any) -> list[Any]:
    joined = sales.merge(customers, on="customer")
    joined["revenue"] = joined["price"] * joined["quantity"] * (1 - joined["discount"])
    by_region = joined.groupby(["region", "product"])["revenue"].agg(["sum", "mean", "count"])
    by_customer = joined.groupby("customer").agg({"revenue": "sum", "day": "max", "price": "std"})
    last_quarter = joined[joined["day"] >= DAYS * 3 // 4].sort_values("revenue", kind="stable")
    return [by_region, by_customer, last_quarter]


def to_bytes(frames: list[Any]) -> bytes:
    return b"".join(pandas.util.hash_pandas_object(frame).to_numpy().tobytes() for frame in frames)


def main(rows: int) -> None:
    source = numpy.random.default_rng(1)
    sales = pandas.DataFrame(
        {
            "customer": source.integers(CUSTOMERS, size=rows),
            "product": source.integers(PRODUCTS, size=rows),
            "day": source.integers(DAYS, size=rows),
            "quantity": source.integers(1, 50, size=rows),
            "price": 100 * source.random(rows),
            "discount": 0.1 * source.random(rows),
        }
    )
    regions = source.integers(REGIONS, size=CUSTOMERS)
    customers = pandas.DataFrame({"customer": source.permutation(CUSTOMERS), "region": regions})
    tasks = {
        "warm-up": lambda: report(sales.head(1000), customers),
        "report": lambda: report(sales, customers),
    }
    serve(tasks, to_bytes)


if __name__ == "__main__":
    main(int(sys.argv[1]))
