"""The commands of docs/compiler.md work as they are written."""

import json
import os
import re

from harness import BUILD, ROOT


def test_the_example_goes_from_make_to_fewer_bytes(far):
    page = (ROOT / "docs/compiler.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S))
    variables = {"PATH": f"{BUILD}/bin:{os.environ['PATH']}", "TMPDIR": far.directory}
    run = far.plain(["bash", "-ec", script], env=variables, cwd=ROOT)

    remarks = re.findall(r"^page_rank.hpp.*?(?=; \.\.\.$|$)", page, re.M)
    assert len(remarks) == 3 and [each for each in remarks if each not in run.stdout] == []
    by_pages, by_lines = re.findall(r'"digest": "(\w+)"', run.stdout)
    assert by_pages == by_lines
    pages, lines = (
        json.loads(next(far.directory.glob(f"*/{name}.json")).read_text())
        for name in ("pages", "lines")
    )
    assert pages["line_fetched_bytes"] == 0 < lines["line_prefetched_bytes"]
    assert lines["fetched_bytes"] < pages["fetched_bytes"] / 4
