"""The programs in tests/programs/real that need other compilers than CMake's."""

import os
import subprocess

from harness import BUILD, ROOT

SOURCES = ROOT / "tests" / "programs" / "real"
GO = ["/usr/bin/go", "build"]
RECIPES = {
    "hoard-glibc": ("hoard.c", ["gcc", "-O2", "-static"]),
    "hoard-glibc-pie": ("hoard.c", ["gcc", "-O2", "-static-pie"]),
    "hoard-musl": ("hoard.c", ["musl-gcc", "-O2", "-static"]),
    "hoard-rust": (
        "hoard.rs",
        ["/usr/bin/rustc", "--edition=2021", "-O", "-Ctarget-feature=+crt-static"],
    ),
    "hoard-go": ("hoard.go", ["env", "CGO_ENABLED=0", *GO]),
    "hoard-go-pie": ("hoard.go", ["env", "CGO_ENABLED=0", *GO, "-buildmode=pie"]),
    "hoard-cgo": ("hoard.go", ["env", "CGO_ENABLED=1", *GO]),
    "hoard-asan": ("hoard.c", ["gcc", "-O2", "-fsanitize=address"]),
    "hoard-tsan": ("hoard.c", ["gcc", "-O2", "-fsanitize=thread"]),
    "hoard-own-asan": (
        "hoard.c",
        ["gcc", "-O2", "-fsanitize=address", "-static-libasan", "-rdynamic"],
    ),
    "shuffle-glibc": ("shuffle.c", ["gcc", "-O2", "-static"]),
    "shuffle-musl": ("shuffle.c", ["musl-gcc", "-O2", "-static"]),
    "common": ("common.f90", ["mpif90", "-O2"]),
}


def built(name):
    """It is kept in the build directory until its source changes."""
    source, words = RECIPES[name]
    path = BUILD / "real" / name
    if not path.exists() or path.stat().st_mtime < (SOURCES / source).stat().st_mtime:
        path.parent.mkdir(exist_ok=True)
        new = path.with_name(f"{name}-{os.getpid()}")
        env = {key: value for key, value in os.environ.items() if key != "GOROOT"}
        env["GOCACHE"] = str(path.parent / "go-cache")
        subprocess.run([*words, "-o", new, SOURCES / source], check=True, env=env)
        new.replace(path)
    return path
