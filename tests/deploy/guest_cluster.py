"""A cluster of one machine, the emulated guest. Its control plane runs natively, on loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import time

from api_server import api_server, running
from harness import ROOT, wait_until
from images import built_images
from tools import free_ports, output_of, prepared

SCRIPTS = ROOT / "tests/deploy/cluster"
ZONE = "rack-7"
PATIENCE = 900


def eventually(condition, what):
    """As wait_until, but leaves the cores to the guest."""
    return wait_until(lambda: condition() or time.sleep(10), what, seconds=PATIENCE)


def search_path():
    folders = [prepared(name) / "bin" for name in ("FAR_DEPLOY_TOOLS", "FAR_CLUSTER_TOOLS")]
    return "PATH=" + ":".join(map(str, [*folders, "/usr/bin", "/usr/sbin"]))


def make_disk(home, disk):
    """containerd's store, with the images in it."""
    with built_images(home) as buildah:
        for name in "base", "far":
            target = f"oci:{home}/layout:localhost/{name}:test"
            buildah("push", name, target)
    output_of("tar", "--create", "--file=images.tar", "--directory=layout", ".", cwd=home)
    output_of("unshare", "--mount", "env", search_path(), SCRIPTS / "import.sh", cwd=home)
    output_of("/sbin/mkfs.ext4", "-q", "-d", home / "store", disk, "2G")


@contextlib.contextmanager
def machine(api, shared):
    (shared / "kubeconfig").write_text(api.config_for("10.0.2.100"))
    for file in api.home / "apiserver.crt", SCRIPTS / "machine.sh":
        shutil.copy(file, shared)
    (port,) = free_ports(1)
    words = ["--disk", api.home / "disk", "--reach", api.port, "--publish", port]
    words += ["env", search_path(), "./machine.sh", port]
    # With one CPU, QEMU copes with the code that the kernel patches for bridges and cgroups.
    size = {"IN_GUEST_CPUS": "1", "IN_GUEST_MEMORY": "3G", "IN_GUEST_TIMEOUT": "7200"}
    with (shared / "machine.log").open("w") as log:
        guest = subprocess.Popen(
            [ROOT / "scripts/in-guest", *map(str, words), ZONE],
            cwd=shared,
            env=os.environ | size | {"IN_GUEST_LOG": str(shared / "console.log")},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def is_ready():
        assert guest.poll() is None, f"the guest has ended; see the logs in {shared}"
        return any(
            (condition["type"], condition["status"]) == ("Ready", "True")
            for node in api.get("nodes")["items"]
            for condition in node["status"]["conditions"]
        )

    try:
        eventually(is_ready, "the machine is ready")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(guest.pid, signal.SIGTERM)
        guest.wait()


@contextlib.contextmanager
def guest_cluster(home, shared):
    """Yields the Api. The guest writes its logs in `shared`."""
    make_disk(home, home / "disk")
    with api_server(home) as api:
        flags = {"kubeconfig": api.config, "leader-elect": "false", "secure-port": 0}
        manager = {"root-ca-file": "apiserver.crt", "node-monitor-grace-period": "10m"}
        with (
            running("kube-controller-manager", flags | manager, home),
            running("kube-scheduler", flags, home),
            machine(api, shared),
        ):
            yield api
