"""The checks that the scenarios of short lines rely on."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness.child import Child
from harness.scenarios.rows import check_room, table_in_far
from harness.session import ask
from harness.setup import MIB, PAGE, REPOSITORY, BenchError, Setup
from harness.wire import HEADER_BYTES, Wire, bytes_by_socket

BUILD = Path(os.environ.get("FAR_BUILD", REPOSITORY / "build"))


@pytest.fixture
def setup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("b")
    return Setup(BUILD, folder, folder / "log", smoke=True)


def test_the_wire_has_both_directions_of_one_process():
    listing = (
        'ESTAB 0 0 a:1 b:2 users:(("fard",pid=7,fd=3)) bytes_sent:100 bytes_acked:101 '
        "bytes_received:2000 segs_out:2 segs_in:3 data_segs_out:1 data_segs_in:1\n"
        'ESTAB 0 0 b:2 a:1 users:(("far-memnode",pid=77,fd=3)) bytes_sent:2000\n'
    )
    assert bytes_by_socket(listing, 7) == {"a:1 b:2": 2100 + 5 * HEADER_BYTES}


def test_the_wire_carries_what_fard_moved(setup):
    with table_in_far(setup, 4 * MIB, PAGE) as table:
        table.ask("uniform 4096 256")
        table.job.traffic()
        wire = Wire(table.cluster)
        table.ask("update 8192 256")
        traffic = table.job.traffic()
        moved = traffic.fetched_bytes + traffic.written_bytes
        assert traffic.written_bytes > 8 * MIB
        assert 0.9 * moved < wire.bytes() < 1.2 * moved


def test_a_lost_update_gives_no_figure(setup):
    with table_in_far(setup, 4 * MIB, 64) as table:
        table.ask("update 1000 100")
        table.ask("digest")
        ask(table.twin, "update 1 1")
        with pytest.raises(BenchError, match="differs"):
            table.ask("digest")


def test_a_wrong_request_is_explained(setup):
    alone = {"FAR_SOCKET": str(setup.scratch / "absent.sock")}
    program = Child(setup, [setup.program("bench-rows"), "pages", "--size=8M"], alone)
    with program, pytest.raises(BenchError, match="ROWS BATCH"):
        ask(program, "uniform 100 0")


def test_a_section_that_outgrew_its_size_gives_no_figure():
    check_room(130 * MIB, 128 * MIB)
    with pytest.raises(BenchError, match="in a section of 128 MiB"):
        check_room(160 * MIB, 128 * MIB)


def test_the_direct_link_is_encrypted_on_request(tmp_path):
    command = [REPOSITORY / "bench" / "run", "--build", BUILD, "--output", tmp_path, "--smoke"]
    subprocess.run([*command, "--only=rows-zipf", "--encrypt"], check=True)
    assert json.loads((tmp_path / "results.json").read_bytes())["encrypt"]
    assert " --encrypt " in (tmp_path / "logs" / "rows-zipf.log").read_text()
