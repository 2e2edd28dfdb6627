"""A real kube-apiserver and etcd on loopback. By itself, it starts no pod."""

import contextlib
import json
import secrets
import subprocess
import time

from harness import wait_until
from tools import attempt, conda_tool, free_ports, output_of

# What Kubernetes 1.36 has by default.
FEATURES = {
    "feature-gates": "MutatingAdmissionPolicy=true,PodTopologyLabelsAdmission=true",
    "runtime-config": "admissionregistration.k8s.io/v1beta1=true",
}
# As on GKE, a pod may have a critical priority only under a quota for it.
CRITICAL = {
    "scopeName": "PriorityClass",
    "operator": "In",
    "values": ["system-node-critical", "system-cluster-critical"],
}
QUOTAS = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "ResourceQuotaConfiguration",
    "limitedResources": [{"resource": "pods", "matchScopes": [CRITICAL]}],
}
ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [{"name": "ResourceQuota", "configuration": QUOTAS}],
}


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


class Api:
    """An administrator's tools for one server."""

    def __init__(self, home, port):
        self.home = home
        self.port = port
        self.token = secrets.token_hex()
        self.config = home / "kubeconfig"
        self.config.write_text(self.config_for("127.0.0.1"))

    def config_for(self, address):
        """A kubeconfig, whose folder must also hold apiserver.crt."""
        cluster = {
            "server": f"https://{address}:{self.port}",
            "certificate-authority": "apiserver.crt",
            "tls-server-name": "kubernetes",
        }
        return json.dumps(
            {
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": "admin", "user": {"token": self.token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
                "current-context": "test",
            }
        )

    def _kubectl(self):
        cache = self.home / "cache"
        return conda_tool("kubectl"), f"--kubeconfig={self.config}", f"--cache-dir={cache}"

    def attempt(self, *words, input=None):
        return attempt(*self._kubectl(), *words, input=input)

    def kubectl(self, *words, input=None):
        return output_of(*self._kubectl(), *words, input=input)

    def get(self, *words):
        return json.loads(self.kubectl("get", "-ojson", *words))

    def helm(self, *words):
        return output_of(conda_tool("helm"), f"--kubeconfig={self.config}", *words)

    def add_namespaces(self, levels):
        """Takes each one's Pod Security level, by its name."""
        items = []
        for name, level in levels.items():
            labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
            items.append({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
            account = {"name": "default", "namespace": name}
            items.append({"kind": "ServiceAccount", "metadata": account})
        text = "\n".join(json.dumps(item | {"apiVersion": "v1"}) for item in items)
        self.kubectl("apply", "--server-side", "-f-", input=text)


@contextlib.contextmanager
def api_server(home):
    etcd, peer, port = free_ports(3)
    api = Api(home, port)
    (home / "tokens").write_text(f"{api.token},admin,admin,system:masters\n")
    (home / "admission.json").write_text(json.dumps(ADMISSION))
    output_of("openssl", "genrsa", "-out", home / "accounts.key")
    etcd_flags = {
        "listen-client-urls": f"http://127.0.0.1:{etcd}",
        "advertise-client-urls": f"http://127.0.0.1:{etcd}",
        "listen-peer-urls": f"http://127.0.0.1:{peer}",
        "initial-advertise-peer-urls": f"http://127.0.0.1:{peer}",
        "initial-cluster": f"default=http://127.0.0.1:{peer}",
    }
    server_flags = FEATURES | {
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
        "admission-control-config-file": "admission.json",
        "kubelet-preferred-address-types": "Hostname",
    }

    with running("etcd", etcd_flags, home), running("kube-apiserver", server_flags, home) as server:

        def is_ready():
            assert server.poll() is None, (home / "kube-apiserver.log").read_text()[-3000:]
            time.sleep(1)  # Each try costs CPU that the server needs.
            return api.attempt("get", "--raw=/readyz").returncode == 0

        wait_until(is_ready, "kube-apiserver is ready", seconds=240)
        yield api
