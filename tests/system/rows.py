"""Runs tests/programs/rows."""

from harness import program, read_line


def section(name, **keys):
    """No prefetcher, so that a page which comes in was asked for."""
    keys = {"name": name, "prefetch": "none"} | keys
    return "[[section]]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys.items())


CONFIG = section("default", line="256") + section("pages")


def start(cluster, case, config=CONFIG, local="16M", **variables):
    """Nothing is preloaded, since the program links the library."""
    path = cluster.far.directory / "far.toml"
    path.write_text(config)
    basics = {"LD_PRELOAD": None, "FAR_MIN_HEAP": 0, "FAR_CONFIG": path, "FAR_JOB": "rows"}
    environment = cluster.far.shim(cluster.fard, local, **(basics | variables))
    return cluster.far.start([program("rows"), local, f"rows/{case}"], env=environment)


def assert_passes(cluster, process):
    run = cluster.far.finish(process)
    assert (run.stdout, run.stderr) == ("passed\n", "")


class Table:
    """A program with a table that has left, which takes the steps in steps.cpp."""

    def __init__(self, cluster, steps="", **options):
        self._cluster = cluster
        self.process = start(cluster, "take_steps", **options)
        line = read_line(self.process.stdout)
        assert line, self.process.stderr.read()
        self.address, self.model_address, self.size = (int(word, 0) for word in line.split())
        self.take(steps)

    def take(self, steps):
        for step in steps.split():
            print(step, file=self.process.stdin, flush=True)
            assert read_line(self.process.stdout) == "ready", (step, self.process.stderr.read())

    def model(self):
        """What the table must hold now."""
        with open(f"/proc/{self.process.pid}/mem", "rb") as memory:
            memory.seek(self.model_address)
            return memory.read(self.size)

    def finish(self):
        assert_passes(self._cluster, self.process)

    def end_with(self, steps=""):
        """For steps that it may not survive."""
        return self._cluster.far.finish(self.process, steps, check=False)
