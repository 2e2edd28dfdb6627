"""The slow link: a network namespace of our own, in which the nodes' address is far away."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from .child import Child, Record
from .setup import MIB, BenchError, Link, Setup

ROUND_TRIP_US = 100
BITS_PER_SECOND = 10e9
TOLERANCE = 0.1
TRIES = 4
FIRST_DELAY_US = 70
NODES = "127.0.0.2"

# The burst lets a late timer catch up. Other addresses pass unshaped. A packet of 52 bytes only
# acknowledges, and holding those too would cost a wake-up for each.
SHAPE = f"""
ip link set lo up
tc qdisc add dev lo root handle 1: htb
for way in 1:src 2:dst; do
  class=1:${{way%:*}}
  tc class add dev lo parent 1: classid $class htb \\
    rate {BITS_PER_SECOND:.0f}bit burst 256k cburst 256k quantum 65536
  tc filter add dev lo parent 1: protocol ip u32 match ip ${{way#*:}} {NODES} flowid $class
done
iptables -A INPUT -d {NODES} -m length --length 53: -j NFQUEUE --queue-num 0
echo shaped
exec cat
"""


def probe(setup: Setup, name: str) -> Record:
    options = [f"--node={NODES}", f"--size={setup.size(256 * MIB)}"]
    command = ["nice", "--adjustment=-20", str(setup.program("bench-link")), name, *options]
    with Child(setup, command, patience=20) as child:
        record = child.read_record()
        child.finish()
    return record


def is_as_asked(link: Link) -> bool:
    pairs: list[tuple[float, float]] = [(link.round_trip_us, ROUND_TRIP_US)]
    pairs += [(8 * rate, BITS_PER_SECOND) for rate in (link.from_node, link.to_node)]
    return all(abs(found / wanted - 1) <= TOLERANCE for found, wanted in pairs)


def start_delay(setup: Setup, microseconds: float) -> Child:
    # A wire does not wait for a core, whatever the daemons' priority.
    command = ["chrt", "--fifo", "90", str(setup.program("bench-link")), "delay"]
    return Child(setup, [*command, f"--delay-us={round(microseconds)}"])


def fitting_delay_us(setup: Setup) -> float:
    """The kernel's own time is part of the round trip."""
    with start_delay(setup, FIRST_DELAY_US) as delay:
        delay.read_record()
        overhead = float(probe(setup, "round-trip")["p50_us"]) - FIRST_DELAY_US
    return max(ROUND_TRIP_US - overhead, ROUND_TRIP_US / 2)


@contextmanager
def slow_link(setup: Setup) -> Iterator[Setup]:
    with Child(setup, ["unshare", "--net", "sh", "-ec", SHAPE]) as owner:
        owner.read_line()
        namespace = f"/proc/{owner.pid}/ns/net"
        setup = replace(setup, link=Link(namespace), node_host=NODES)
        for _ in range(TRIES):
            with start_delay(setup, fitting_delay_us(setup)) as delay:
                delay.read_record()
                round_trip = probe(setup, "round-trip")["p50_us"]
                link = Link(namespace, round_trip, **probe(setup, "rates"))
                if setup.smoke or is_as_asked(link):
                    yield replace(setup, link=link)
                    return
    raise BenchError(
        f"the slow link has {link.describe()}, not {ROUND_TRIP_US} µs and "
        f"{BITS_PER_SECOND / 1e9:g} Gb/s; is the machine quiet?"
    )
