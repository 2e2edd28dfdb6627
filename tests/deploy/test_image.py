"""The Containerfile, built on a bare Debian, which also proves the packages' dependencies."""

import json

import pytest
import yaml
from harness import BUILD, ROOT
from images import built_images
from tools import output_of


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    with built_images(tmp_path_factory.mktemp("buildah")) as tool:
        yield tool


@pytest.fixture(scope="module")
def run_in_image(buildah):
    container = buildah("from", "--pull-never", "far")
    return lambda *words: buildah("run", "--isolation", "chroot", container, "--", *words)


@pytest.mark.parametrize("name", ["far", "fard", "far-memnode"])
def test_each_program_finds_its_libraries(run_in_image, name):
    assert run_in_image(name, "--version") == output_of(BUILD / "bin" / name, "--version").strip()


def test_far_runahead_finds_its_libraries(run_in_image):
    libraries = run_in_image("ldd", "/usr/bin/far-runahead")
    assert "libZydis" in libraries and "not found" not in libraries


def test_the_loader_finds_the_library_by_its_bare_name(run_in_image):
    maps = run_in_image("env", "LD_PRELOAD=libfar.so", "cat", "/proc/self/maps")
    assert "/usr/lib/libfar.so" in maps


def test_the_example_pod_copies_a_file_that_the_image_has(run_in_image):
    pod = yaml.safe_load((ROOT / "deploy/examples/pod-by-hand.yaml").read_text())
    *copy, _ = pod["spec"]["initContainers"][0]["command"]
    run_in_image(*copy, "/tmp/")
    assert run_in_image("ls", "/tmp") == "libfar.so"


def test_the_image_is_not_root_and_has_the_rdma_drivers(buildah, run_in_image):
    config = json.loads(buildah("inspect", "--type", "image", "far"))["OCIv1"]["config"]
    assert config["User"] == "65532:65532"
    assert "mlx5.driver" in run_in_image("ls", "/etc/libibverbs.d")
