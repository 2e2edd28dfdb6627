"""The command line of bench/run."""

import argparse
import os
import signal
import subprocess
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from tempfile import TemporaryDirectory

from .comparison import compared
from .figures import Scenario
from .runner import run_all
from .scenarios import SCENARIOS
from .setup import REPOSITORY, BenchError, Setup

NAMES = [scenario.name for scenario in SCENARIOS]


def scenario_names(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in NAMES:
            nearest = get_close_matches(name, NAMES, n=1, cutoff=0)[0]
            raise argparse.ArgumentTypeError(f"no scenario is called {name!r}; try {nearest!r}")
    return names


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Measures far against its targets. Needs root and a quiet machine.",
        epilog="The status is 1 if a scenario failed to run. A missed target is only reported.",
    )
    add = parser.add_argument
    add("--list", action="store_true", help="name the scenarios")
    add("--only", type=scenario_names, metavar="NAME,...", help="run only these")
    add("--skip", type=scenario_names, default=[], metavar="NAME,...", help="run all but these")
    add("--repeats", type=int, metavar="N", help="rounds of each scenario (3)")
    add("--smoke", action="store_true", help="one tiny round, to check that everything runs")
    add("--build", type=Path, default=REPOSITORY / "build", metavar="DIR", help="(build)")
    add("--against", type=Path, metavar="DIR", help="another build, for the scenario builds")
    add("--output", type=Path, metavar="DIR", help="(bench-results, in the build)")
    add("--link", choices=["direct", "slow"], help="to the nodes (both, for headline scenarios)")
    add("--compare-runahead", action="store_true", help="each far run, with runahead and without")
    add("--encrypt", action="store_true", help="on the direct link too")
    add("--transport", choices=["tcp", "rdma"], default="tcp", help="(tcp)")
    add("--memnode", action="append", default=[], metavar="HOST:PORT", help="a running node to use")
    add("--python", metavar="PATH", help="one with PyTorch, for GPT-2 and DLRM")
    return parser


def is_comparable(scenario: Scenario) -> bool:
    """Those that run once repeat by themselves, runahead's own already compare, and the
    compiler's choose the runs of each round by what was fastest."""
    return not (scenario.once or scenario.name.startswith(("runahead-", "cc-")))


def chosen_scenarios(arguments: argparse.Namespace) -> list[Scenario]:
    usual = [s.name for s in SCENARIOS if not (s.on_request or s.large and arguments.smoke)]
    names = set(arguments.only or usual) - set(arguments.skip)
    chosen = [scenario for scenario in SCENARIOS if scenario.name in names]
    if arguments.compare_runahead:
        chosen = [compared(scenario) for scenario in chosen if is_comparable(scenario)]
    if arguments.link == "slow":
        # It runs in a guest, which has a network of its own.
        return [replace(scenario, slow=True) for scenario in chosen if scenario.name != "swap"]
    if arguments.link or arguments.memnode or arguments.smoke:
        return chosen
    return chosen + [replace(scenario, slow=True) for scenario in chosen if scenario.headline]


def check_arguments(arguments: argparse.Namespace) -> None:
    if arguments.repeats is not None and arguments.repeats < 1:
        raise BenchError("--repeats must be at least 1")
    if arguments.transport == "rdma" and not arguments.memnode:
        raise BenchError("--transport rdma needs --memnode, with the address of a node's RDMA card")
    if arguments.link == "slow" and arguments.memnode:
        raise BenchError("--link slow reaches only nodes of its own; leave out --memnode")
    if not chosen_scenarios(arguments):
        raise BenchError("--skip, --link or --compare-runahead leaves nothing to run")
    if not (arguments.build / "bin" / "bench-workload").exists():
        raise BenchError(
            f"{arguments.build} holds no benchmarks; run scripts/build bench, or give --build"
        )
    if os.geteuid() != 0:
        raise BenchError("fard and the floor need root; run this with sudo")


def install_packages() -> None:
    """If this fails, the scenarios that need what is missing say so, and the others run."""
    script = "source scripts/common.sh && install_packages bench guest >&2"
    subprocess.run(["bash", "-c", script], cwd=REPOSITORY, check=False)


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    if arguments.list:
        for scenario in SCENARIOS:
            print(f"{scenario.name:<19}{scenario.description}")
        return 0
    output = (arguments.output or arguments.build / "bench-results").resolve()
    try:
        check_arguments(arguments)
        (output / "logs").mkdir(parents=True, exist_ok=True)
    except (BenchError, OSError) as failure:
        parser.exit(2, f"{parser.prog}: {failure}\n")

    if not arguments.smoke:
        install_packages()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with TemporaryDirectory(prefix="far-bench-", dir="/dev/shm") as scratch:
        setup = Setup(
            build=arguments.build.resolve(),
            scratch=Path(scratch),
            log=Path(os.devnull),
            smoke=arguments.smoke,
            repeats=arguments.repeats or (1 if arguments.smoke else 3),
            transport=arguments.transport,
            encrypt=arguments.encrypt,
            memnodes=tuple(arguments.memnode),
            python=arguments.python,
            against=arguments.against and arguments.against.resolve(),
        )
        return 0 if run_all(setup, chosen_scenarios(arguments), output) else 1
