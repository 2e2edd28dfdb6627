"""libfar.so asks no more of a program's image than glibc 2.34, wherever it was built."""

import re
import subprocess

from harness import LIBFAR


def readelf(option):
    return subprocess.check_output(["readelf", "--wide", option, LIBFAR], text=True)


def test_the_library_needs_only_glibc():
    needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", readelf("--dynamic")))
    assert needed - {"ld-linux-x86-64.so.2"} == {"libc.so.6"}


def test_the_library_names_no_version_that_glibc_2_34_lacks():
    versions = set(re.findall(r"Name: (\S+)", readelf("--version-info").partition("needs sec")[2]))
    assert "GLIBC_2.2.5" in versions
    # Those with no number, such as GLIBC_ABI_DT_RELR, came later.
    later = [
        version
        for version in versions
        if not (minor := re.match(r"GLIBC_2\.(\d+)", version)) or int(minor[1]) > 34
    ]
    symbols = [symbol for symbol in readelf("--dyn-syms").split() if symbol.endswith(tuple(later))]
    assert not later, f"these need a later glibc: {symbols}"
