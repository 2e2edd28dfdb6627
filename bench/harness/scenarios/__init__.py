"""Every scenario, in the order of the table."""

from ..figures import Scenario
from . import field, host, misses, pool, programs, reliability, servers, streams, swap

SCENARIOS = [
    Scenario("random", "a random 4 KiB miss against the floor, and its cost", misses.one_thread),
    Scenario("threads", "8 threads missing at random", misses.eight_threads),
    Scenario("scan", "a scan, and one that rewrites, against the floor", streams.scans),
    Scenario("strides", "strides and interleaved scans against no prefetch", streams.strides),
    Scenario("hot-set", "a hot set read during a long scan", streams.hot_set),
    Scenario("sections", "a scanned and a random array: two sections or one", streams.sections),
    Scenario("large", "a heap of 5 GiB, and the size of fard's tables", misses.large_heap),
    Scenario("graph", "a graph traversal", field.graph),
    Scenario("embedding", "embedding lookups, Zipf and uniform", field.embedding),
    Scenario("fits", "a program that fits its budget", programs.fits),
    Scenario("shell", "a shell loop of 1,000 small programs", programs.shell_loop),
    Scenario("sort", "GNU sort", programs.sort),
    Scenario("numpy", "a NumPy group-by and matrix product", programs.numpy),
    Scenario("redis", "Redis with Zipf reads, pipelined and not", servers.redis),
    Scenario("jvm", "the longest G1 pause", servers.jvm),
    Scenario("idle", "the CPU time of idle daemons", host.idle, once=True),
    Scenario("busy", "every core busy", host.busy),
    Scenario("single-core", "everything on one core", host.single_core),
    Scenario("replicas", "read speed with two replicas", reliability.replicas),
    Scenario("node-killed", "the stall when a node is killed", reliability.node_killed),
    Scenario("node-stopped", "the stall when a node is stopped", reliability.node_stopped),
    Scenario("restart", "the stall when fard is killed", reliability.restart, once=True),
    Scenario("encryption", "scans with --encrypt and without", pool.encryption),
    Scenario("hosts", "100 hosts on one node, over TLS", pool.many_hosts, once=True),
    Scenario("swap", "against swap over NBD, in the emulated guest", swap.compare, once=True),
    Scenario("curve", "slowdown from 10% to 100% local, for the plot", field.curve),
]
