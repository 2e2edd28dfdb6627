"""The build's check of includes, on small made-up trees."""

import subprocess

import pytest
from harness import ROOT

LAYERS = "low:\nhigh/inner: low\nhigh/seam: low\nhigh: high/inner high/seam\n"
SOUND = {
    "low/units.h": "#include <vector>\n",
    "high/seam.h": '#include "low/units.h"\n',
    "high/inner/part.h": '#include "low/units.h"\n',
    "high/main.cpp": '#include "high/inner/part.h"\n#include "low/units.h"\n',
}


def check(tree, files):
    """Returns the check's complaint on one line, or None if it passes."""
    for name, text in {"cmake/layers.txt": LAYERS, **SOUND, **files}.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    command = ["cmake", "-P", ROOT / "cmake/check_layers.cmake"]
    done = subprocess.run(command, cwd=tree, capture_output=True, text=True, check=False)
    return " ".join(done.stderr.split()) if done.returncode else None


def test_a_part_may_include_what_lies_below_it(tmp_path):
    assert check(tmp_path, {}) is None


@pytest.mark.parametrize(
    "header", ['"high/seam.h"', "<high/seam.h>", '"../seam.h"', '"high/top.h"', '"tests/x.h"']
)
def test_a_wrong_include_is_refused_with_its_file_and_rule(tmp_path, header):
    complaint = check(tmp_path, {"high/inner/part.cpp": f"#include {header}\n"})
    assert f'high/inner/part.cpp includes {header[1:-1]}, against "high/inner: low"' in complaint


def test_a_cycle_of_modules_is_refused(tmp_path):
    files = {
        "low/a.h": "",
        "low/a.cpp": '#include "low/a.h"\n#include "low/b.h"\n',
        "low/b.h": '#include "low/c.h"\n',
        "low/c.h": '#include "low/a.h"\n',
    }
    assert "cycle: low/a -> low/b -> low/c -> low/a" in check(tmp_path, files)


def test_a_cycle_of_parts_is_refused(tmp_path):
    complaint = check(tmp_path, {"cmake/layers.txt": "low: high\nhigh: low\n"})
    assert '"low: high" names high, which no earlier line defines' in complaint
