"""Builds the Containerfile on a bare Debian, with no registry."""

import contextlib

from harness import BUILD, ROOT
from tools import output_of, prepared


@contextlib.contextmanager
def built_images(home):
    """Yields buildah, as a function of its words, with the images `base` and `far`."""
    storage = ["--root", home / "root", "--runroot", home / "run", "--storage-driver", "vfs"]

    def buildah(*words):
        return output_of("buildah", *storage, *words).strip()

    try:
        base = buildah("from", "scratch")
        buildah("add", base, prepared("FAR_DEPLOY_BASE"), "/")
        # So that it can be a pod's sandbox too.
        buildah("config", "--cmd", "/bin/sleep infinity", base)
        buildah("commit", "--rm", base, "base")
        flags = [
            "--isolation",
            "chroot",
            "--pull-never",
            "--build-arg",
            "BASE=base",
            "--tag",
            "far",
        ]
        buildah("build", *flags, "--file", ROOT / "deploy/Containerfile", BUILD / "packages")
        yield buildah
    finally:
        buildah("rm", "--all")
        buildah("rmi", "--all", "--force")
