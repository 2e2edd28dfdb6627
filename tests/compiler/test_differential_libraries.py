"""Programs on Debian's template libraries give the same results from far-cc as from Clang."""

import pytest
from differential import FULL, at_levels, build_fixture, compare  # noqa: F401

SOURCES = ["lemon_flows.cpp", "boost_graph.cpp", "eigen_sparse.cpp"]


@pytest.mark.parametrize(("source", "level"), at_levels(SOURCES))
def test_a_librarys_algorithms_give_clangs_results(far, build, source, level):
    flags = ["-llemon"] if source.startswith("lemon") else []
    programs = build.reference(source, *flags), build.staged(source, level, *flags)
    compare(far, *programs, what=f"{source}, {level}")
    if FULL:
        compare(far, *programs, what=f"{source}, {level}, by default", loops=None)
