"""A real kube-apiserver and etcd on loopback. No kubelet runs, so no pod starts."""

import contextlib
import secrets
import subprocess
import time

from harness import wait_until
from tools import attempt, conda_tool, free_ports, output_of


@contextlib.contextmanager
def running(name, flags, home):
    command = [conda_tool(name), *(f"--{flag}={value}" for flag, value in flags.items())]
    with (home / f"{name}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=home)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def api_server(home):
    """Yields kubectl, as a function of its words that returns how it ended."""
    etcd, peer, port = free_ports(3)
    token = secrets.token_hex()
    (home / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    (home / "kubeconfig").touch()
    output_of("openssl", "genrsa", "-out", home / "accounts.key")
    etcd_flags = {
        "listen-client-urls": f"http://127.0.0.1:{etcd}",
        "advertise-client-urls": f"http://127.0.0.1:{etcd}",
        "listen-peer-urls": f"http://127.0.0.1:{peer}",
        "initial-advertise-peer-urls": f"http://127.0.0.1:{peer}",
        "initial-cluster": f"default=http://127.0.0.1:{peer}",
    }
    server_flags = {
        "etcd-servers": f"http://127.0.0.1:{etcd}",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": home,
        "token-auth-file": "tokens",
        "service-account-key-file": "accounts.key",
        "service-account-signing-key-file": "accounts.key",
        "service-account-issuer": "far-test",
        "service-cluster-ip-range": "10.0.0.0/24",
        "allow-privileged": "true",
    }

    def kubectl(*words, input=None):
        return attempt(
            conda_tool("kubectl"),
            f"--kubeconfig={home}/kubeconfig",
            f"--cache-dir={home}/cache",
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={home}/apiserver.crt",
            f"--token={token}",
            *words,
            input=input,
        )

    with running("etcd", etcd_flags, home), running("kube-apiserver", server_flags, home) as server:

        def is_ready():
            assert server.poll() is None, (home / "kube-apiserver.log").read_text()[-3000:]
            time.sleep(1)  # Each try costs CPU that the server needs.
            return kubectl("get", "--raw=/readyz").returncode == 0

        wait_until(is_ready, "kube-apiserver is ready", seconds=240)
        yield kubectl
