"""Runs tests/programs/crash, and reads core files with no help from far."""

import array
import functools
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import MIB, program, read_line

HEAP_MIB = 32
CLEARED = 4 * 4096
PT_LOAD, PT_NOTE = 1, 4
NT_PRSTATUS, NT_SIGINFO, NT_FILE = 1, 0x53494749, 0x46494C45
CORES_ARE_FILES = pytest.mark.skipif(
    not re.fullmatch(r"core[^/]*\n", Path("/proc/sys/kernel/core_pattern").read_text()),
    reason="core_pattern does not name a file core* in the working directory",
)


def crash(steps, mib=HEAP_MIB):
    return [program("crash"), str(mib), *steps.split()]


@functools.cache
def expected_heap(mib=HEAP_MIB):
    words = array.array("Q", range((1 << 32) + CLEARED // 8, (1 << 32) + mib * MIB // 8))
    return bytes(CLEARED) + words.tobytes()


def announced(line):
    """The pid and the heap's address, from the first line that crash() prints."""
    pid, address = line.split()[:2]
    return int(pid), int(address)


def await_heap(process):
    line = read_line(process.stdout)
    assert line, process.stderr.read()
    return announced(line)


def wrong_pages(found, mib=HEAP_MIB):
    wanted = expected_heap(mib)
    pages = range(0, len(wanted), 4096)
    return sum(found[at : at + 4096] != wanted[at : at + 4096] for at in pages)


@dataclass
class Core:
    path: Path

    def _read(self, offset, size):
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def _parts(self, wanted):
        start, count = struct.unpack("<32xQ16xH", self._read(0, 58))
        for kind, *part in struct.iter_unpack("<I4xQQ8xQ16x", self._read(start, count * 56)):
            if kind == wanted:
                yield part

    def _note(self, wanted):
        """The first of its kind, which is that of the thread that got the signal."""
        offset, _, size = next(self._parts(PT_NOTE))
        notes = self._read(offset, size)
        while True:
            name, size, kind = struct.unpack_from("<III", notes)
            notes = notes[12 + (name + 3) // 4 * 4 :]
            if kind == wanted:
                return notes[:size]
            notes = notes[(size + 3) // 4 * 4 :]

    def memory(self, address, length):
        found = b""
        for offset, start, size in self._parts(PT_LOAD):
            first, end = max(start, address), min(start + size, address + length)
            if first < end:
                found += self._read(offset + first - start, end - first)
        return found

    def wrong_pages(self, address, mib=HEAP_MIB):
        return wrong_pages(self.memory(address, mib * MIB), mib)

    def cause(self):
        """The signal, its code, and the file and offset of the instruction that it came at."""
        number, code = struct.unpack_from("<i4xi", self._note(NT_SIGINFO))
        (pointer,) = struct.unpack_from("<Q", self._note(NT_PRSTATUS), 112 + 16 * 8)
        files = self._note(NT_FILE)
        (count,) = struct.unpack_from("<Q", files)
        names = files[16 + count * 24 :].split(b"\0")
        places = struct.iter_unpack("<QQQ", files[16 : 16 + count * 24])
        for (start, end, page), name in zip(places, names, strict=False):
            if start <= pointer < end:
                return number, code, name, pointer - start + page * 4096
        raise AssertionError(f"{pointer:#x} is in no file")


def only_core(directory):
    (path,) = directory.glob("core*")
    return Core(path)
