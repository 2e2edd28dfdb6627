"""What far profile finds out about gathered rows, and the short lines that far tune gives them."""

import json
import os
import re
import tomllib

import pytest
from harness import MIB, ROOT, Far, program, read_line

LOCAL = "4M"
TABLE = 12 * MIB
# It has none of the optional fields for rows and sections.
OLD_PROFILE = ROOT / "tests" / "tuning" / "old_profile.json"
# Which of two runs is faster must not depend on the machine.
ONLY_SHORT_LINES_WIN = """
    if [ -z "$FAR_CONFIG" ]; then sleep 3; else grep -qE 'line = "[0-9]+"' "$FAR_CONFIG" || exit; fi
    exec "$@"
"""


def tool(far, name, command, *flags, output="out", **options):
    words = [program("far"), name, "--local", LOCAL, "--min-heap=0", "--output", output, *flags]
    return far.plain([*words, "--", *command], **options)


def lookups(uses):
    return [program("lookups"), *uses.split()]


def tables_of(path):
    objects = json.loads(path.read_text())["objects"]
    return {o["name"].split(" in main")[0]: o for o in objects if o["size_bytes"] > TABLE * 0.9}


def tuned_config(far, profile):
    brief = ["sh", "-c", ONLY_SHORT_LINES_WIN, "sh", program("paging"), "new:6M", "fill", "scan"]
    run = tool(far, "tune", brief, "--profile", profile, "--rounds=2", "--wins=1", output="tuned")
    assert "round 2, with short lines:" in run.stderr
    return (far.directory / "tuned").read_text()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with the profile, listing and report of a program that gathers and scans."""
    folder = tmp_path_factory.mktemp("rows")
    with Far.open(folder) as far:
        command = lookups("gathered scanned named unnamed")
        run = tool(far, "profile", command, "--report=page", output="profile")
        (folder / "listing").write_text(run.stdout)
    return folder


def test_a_profile_marks_the_gathered_tables_and_not_the_scanned_one(made):
    tables = tables_of(made / "profile")
    assert {name: table.get("short_line_bytes") for name, table in tables.items()} == {
        "use::gathered": 256,
        "use::scanned": None,
        'far_alloc in "Rows"': 128,
        "the rest of the heap": 64,
    }
    assert "rows" not in tables["use::scanned"]
    rows = tables["use::gathered"]["rows"]
    assert rows["size_bytes"] == 200
    assert 0.05 < rows["share_of_page"] < 0.15
    assert rows["share_of_fetches"] > 0.7
    findings = [line for line in (made / "listing").read_text().splitlines() if "try line" in line]
    assert len(findings) == 3
    (finding,) = (line for line in findings if line.startswith("use::gathered"))
    assert "rows of 200 B" in finding
    assert finding.endswith('try line = "256"')
    assert (made / "page").read_text().count("try line") == 3


def test_only_short_rows_that_are_copied_at_random_are_marked(far):
    tool(far, "profile", lookups("scattered foretold ordered wide loaded"))
    tables = tables_of(far.directory / "out")
    assert {name: table.get("short_line_bytes") for name, table in tables.items()} == {
        "use::scattered": 64,
        "use::foretold": 512,
        "use::ordered": None,
        "use::wide": None,
        "use::loaded": None,
    }
    assert tables["use::wide"]["rows"]["share_of_page"] == 1
    assert tables["use::ordered"]["pattern"] == "sequential"
    assert tables["use::loaded"]["misses"] > 0


def test_the_tuned_config_fetches_lines_for_the_marked_tables(far, made):
    config = tuned_config(far, made / "profile")
    sections = tomllib.loads(config)["section"]
    lines = {section["name"]: section.get("line") for section in sections}
    assert (lines["gathered"], lines["Rows"], lines["default"]) == ("256", "128", "64")

    command = lookups("gathered scanned named unnamed")
    run = far.run(command, LOCAL, config, ["--min-heap=0"], far.fard())
    run.assert_paged(3 * TABLE)
    assert run.stdout == "all is well\n"
    assert all("waiting for memory" in line for line in run.stderr.splitlines()), run.stderr
    assert run.section("scanned")["line_fetched_bytes"] == 0
    # Each has 8,000 rows, which would take over 20 MiB as pages.
    for section in map(run.section, ("gathered", "Rows", "default")):
        assert section["line_fetched_bytes"] > 4000 * section["line_bytes"], section
    assert run.section("gathered")["fetched_bytes"] < 8 * MIB


def test_a_terminals_summary_says_what_came_as_lines(far):
    config = 'section = [{ name = "Rows", line = 128 }]'
    outer, inner = os.openpty()
    with open(outer, "rb") as screen, open(inner, "wb") as device:
        run = far.run(lookups("named"), LOCAL, config, ["--min-heap=0"], far.fard(), stderr=device)
        run.assert_paged()
        _, default, rows = (read_line(screen) for _ in range(3))
    assert "lines" not in default
    assert re.search(r'section "Rows": .*; fetched [\d.]+ [KM]iB in lines of 128 B; stalled', rows)


def test_a_profile_from_before_rows_opens_whole(far):
    old = json.loads(OLD_PROFILE.read_text())
    command = ["sh", "-c", '[ -z "$FAR_CONFIG" ] && exec "$0" new:6M fill scan', program("paging")]
    run = tool(far, "tune", command, "--profile", OLD_PROFILE, "--rounds=2", "--wins=1")
    for item in old["objects"]:
        assert f"{item['pattern']:<10}  {item['name']}\n" in run.stderr
    assert "round 1, as planned" in run.stderr
    assert "short lines" not in run.stderr
    assert "try line" not in run.stderr


@pytest.mark.parametrize(
    ("damage", "explanation"),
    [
        ({"rows": {"size_bytes": -1, "share_of_page": 0, "share_of_fetches": 0}}, '"size_bytes"'),
        ({"rows": {"size_bytes": 8, "share_of_page": 2, "share_of_fetches": 0}}, '"share_of_page"'),
        ({"rows": {"size_bytes": 8, "share_of_page": 0}}, "share_of_fetches"),
        ({"rows": 256}, "with number"),
        ({"section": 7}, "must be string"),
        ({"section": "x" * 256}, '"section" is over 255 bytes'),
    ],
)
def test_a_profile_with_damaged_rows_is_refused(far, damage, explanation):
    profile = json.loads(OLD_PROFILE.read_text())
    profile["objects"][0] |= damage
    (far.directory / "bad").write_text(json.dumps(profile))
    run = tool(far, "tune", ["true"], "--profile=bad", check=False)
    assert run.returncode == 2
    assert "bad is not a usable profile" in run.stderr
    assert explanation in run.stderr
