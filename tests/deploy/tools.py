"""What scripts/test-deploy has prepared, and a way to call it."""

import os
import socket
import subprocess
from pathlib import Path

from harness import BUILD


def prepared(variable):
    assert variable in os.environ, "run these tests with scripts/test-deploy"
    return Path(os.environ[variable])


def conda_tool(name):
    return prepared("FAR_DEPLOY_TOOLS") / "bin" / name


def packages():
    """The .deb files, by package name."""
    found = {path.name.split("_")[0]: path for path in (BUILD / "packages").glob("*.deb")}
    assert set(found) == {"far", "far-cc", "far-memnode", "libfar"}, "run scripts/package"
    return found


def attempt(*words, **options):
    return subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)


def output_of(*words, **options):
    run = attempt(*words, **options)
    assert run.returncode == 0, f"{words}:\n{run.stdout[-3000:]}\n{run.stderr[-3000:]}"
    return run.stdout


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports
