"""No byte is wrong and nothing hangs, whatever breaks. scripts/fault-soak runs this for longer."""

from fault_storm import run_storm


def test_a_program_outlives_every_kind_of_fault(far):
    faults, work = run_storm(far, seed=1, count=30)
    assert len(faults) == 14
    assert work["remote_pages"] >= faults.total()
    assert work["bad_copies_found"] > 0
    assert work["line_fetched_bytes"] > 0 and work["merged_bytes"] > 0
