"""far profile and far tune. No test depends on which of two close runs is faster."""

import json
import re
import shutil
import signal
import sys
import time
import tomllib
from pathlib import Path

import pytest
from cluster import Cluster, Node
from harness import LIBFAR, MIB, PATIENCE, Far, paging, program, wait_until

LOCAL = "20M"
TABLE = 10 * MIB
QUICK = ["--rounds=1", "--wins=1"]
MARKUP = "<img src=x onerror=alert(1)>\n[[section]]"
FUNCTION = {"module": MARKUP, "offset": 31, "function": MARKUP, "misses": 7, "share": 0.5}


def stages(mib=10):
    return [program("stages"), mib]


def tool(far, name, command, *flags, output="out", local=LOCAL, **options):
    words = [program("far"), name, "--local", local, "--output", output, *flags, "--", *command]
    return far.plain(words, **options)


def in_trials(script):
    """A command that pages a little, after `script`. Only a plan on trial sets FAR_CONFIG."""
    return ["sh", "-c", f'{script}; exec "$0" new:24M fill scan', program("paging"), MARKUP]


def with_functions(functions):
    return lambda text: json.dumps(json.loads(text) | {"functions": functions})


def by_loader(profile):
    calls = ((call, item) for item in profile["objects"] for call in item["calls"])
    return {c["function"].split("_")[-1]: item for c, item in calls if "load_" in c["function"]}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with the stages' profile.json, and the tuned.toml that was planned from it."""
    folder = tmp_path_factory.mktemp("tuned")
    with Far.open(folder) as far:
        socket = ["--socket", far.fard().address]
        run = tool(far, "profile", [*stages(), MARKUP], *socket, output="profile.json")
        (folder / "listing").write_text(run.stdout)
        command = in_trials('[ -n "$FAR_CONFIG" ] || sleep 2')
        flags = [*socket, *QUICK, "--profile=profile.json"]
        tool(far, "tune", command, *flags, output="tuned.toml")
    return folder


@pytest.fixture
def profile(made):
    return json.loads((made / "profile.json").read_text())


def test_a_profile_tells_apart_the_vectors_of_one_wrapper(made, profile):
    assert (profile["format"], profile["version"]) == ("far profile", 1)
    objects = by_loader(profile)
    assert {name: round(item["size_bytes"] / TABLE) for name, item in objects.items()} == {
        "users": 1,
        "items": 1,
        "log": 2,
    }
    assert (objects["log"]["pattern"], objects["log"]["stride_pages"]) == ("sequential", 1)
    assert objects["users"]["stride_pages"] == 0
    assert objects["users"]["misses"] > 1000
    # The users are loaded before the attach, which the items' first fault follows at once.
    born = {name: item["born_seconds"] for name, item in objects.items()}
    assert 0 < born["users"] <= born["items"] < born["log"]
    ratios = objects["users"]["miss_ratios"]
    assert (ratios[0], ratios[-1]) == (1, 0)
    assert ratios == sorted(ratios, reverse=True)
    assert "shop::make_table in shop::load_users" in (made / "listing").read_text()


def test_a_profile_names_the_function_that_misses_most_first(far):
    """They are in a program that a shell starts and deletes, its late library, and its child."""
    shutil.copy(program("missers"), far.directory / "gone")
    command = ["sh", "-c", './gone "$0" && rm gone', LIBFAR.with_name("libmissers_plugin.so")]
    run = tool(far, "profile", command, "--report=page")
    functions = json.loads((far.directory / "out").read_text())["functions"]
    named = [(item["module"], item["function"]) for item in functions]
    assert named[0] == ("gone", "shop::many_lookups")
    assert ("libmissers_plugin.so", "plugin_lookups") in named
    assert ("gone", "shop::child_lookups") in named
    assert run.stdout.partition("FUNCTION\n")[2].splitlines()[0].endswith("  shop::many_lookups")
    assert "<td>gone<td>shop::many_lookups" in (far.directory / "page").read_text()


@pytest.mark.parametrize("has_functions", [False, True])
def test_a_saved_profile_may_name_functions_which_stay_text(far, profile, has_functions):
    profile.pop("functions", None)
    if has_functions:
        profile["functions"] = [FUNCTION, FUNCTION | {"module": "bare", "function": ""}]
    (far.directory / "saved").write_text(json.dumps(profile))
    failing_plan = in_trials('[ -z "$FAR_CONFIG" ] || exit 9')
    run = tool(far, "tune", failing_plan, "--profile=saved", *QUICK)
    page = (far.directory / "out.html").read_text()
    assert "shop::load_users" in run.stderr
    assert ("bare+0x1f" in run.stderr, "bare+0x1f" in page) == (has_functions, has_functions)
    assert "<img" not in page
    assert "\n[[section]]" not in run.stderr


def test_the_plan_is_followed_within_the_budget_and_saves_misses(far, made):
    config = (made / "tuned.toml").read_text()
    assert len(tomllib.loads(config)["phase"]) >= 2
    fard = far.fard()
    default = far.run(stages(), LOCAL, fard=fard)
    tuned = far.run(stages(), LOCAL, config, fard=fard)
    tuned.assert_paged()
    assert tuned.stdout == "all is well\n"
    # On a slow machine it lasts long enough for that warning.
    assert all("waiting for memory" in line for line in tuned.stderr.splitlines()), tuned.stderr
    assert tuned.stats["phase_changes"] >= 4
    assert tuned.stats["peak_local_bytes"] <= 21 * MIB
    assert tuned.stats["remote_faults"] < default.stats["remote_faults"] / 2


def test_the_plan_fits_a_stripped_and_renamed_copy_on_another_input(far, made):
    far.plain(["strip", "-o", "renamed", program("stages")])
    run = far.run(["./renamed", 8], "16M", (made / "tuned.toml").read_text())
    assert not any(section["matched_nothing"] for section in run.stats["sections"])
    assert run.stats["phase_changes"] >= 4


def test_another_program_is_told_what_matched_nothing_and_has_the_whole_budget(far, made):
    config = (made / "tuned.toml").read_text()
    run = far.run(paging("new:17M fill scan"), LOCAL, config)
    names = ", ".join(f'"{section["name"]}"' for section in tomllib.loads(config)["section"])
    assert f"these sections matched nothing: {names};" in run.stderr
    assert run.stats["written_bytes"] == 0


def test_sections_by_context_need_no_phases(far, made):
    config = (made / "tuned.toml").read_text().split("[[phase]]")[0]
    run = far.run(stages(8), "64M", config)
    assert (run.stdout, run.stats["phase_changes"]) == ("all is well\n", 0)
    assert not any(section["matched_nothing"] for section in run.stats["sections"])


@pytest.mark.parametrize("link_delay", [None, 0.001])
def test_a_plan_that_the_program_does_not_follow_is_given_up(far, request, link_delay):
    config = """
        section = [{ name = "scanned", size = "45%", match = { min_size = "32M" } },
                   { name = "probed", size = "45%", match = { min_size = "8M" } }]
        phase = [{ name = "scan", use = { scanned = "90%" } },
                 { name = "probe", use = { probed = "90%" } }]
    """
    node = request.getfixturevalue("relayed") if link_delay else Node(far)
    if link_delay:
        node.relay.delay_seconds = link_delay
    cluster = Cluster(far, [node])
    warning = "does not follow the phases of its config"
    # On busy CPUs it may take many changes of phase until enough in a row are hasty.
    command = [program("bench-workload"), "two-arrays", "--size=64M", "--milliseconds=600000"]
    flags = ["--stats=stats.json"]
    process = far.start(far.command_line(command, "16M", config, flags, cluster.fard))
    faults_since = []

    def has_gone_on_without_the_plan():
        time.sleep(0.1)
        for job in cluster.status()["jobs"]:
            if warning in " ".join(job["warnings"]):
                faults_since.append(job["faults"])
        return process.poll() is not None or (
            faults_since and faults_since[-1] > faults_since[0] + 500
        )

    wait_until(has_gone_on_without_the_plan, "the program goes on without its plan", PATIENCE)
    process.terminate()
    run = far.finish(process, check=False)
    assert run.returncode in (0, -signal.SIGTERM, 128 + signal.SIGTERM), run.stderr
    run.stats = json.loads((far.directory / "stats.json").read_text())
    run.assert_paged()
    assert warning in run.stderr


def test_the_report_renders_in_a_browser_with_no_other_file(far, made):
    page = (made / "tuned.toml.html").read_text()
    assert not re.search(r"<script|<link|<img|href=|url\(", page)
    browser = ["chromium", "--headless", "--no-sandbox", "--user-data-dir=browser", "--dump-dom"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    dom = far.plain([*browser, *offline, (made / "tuned.toml.html").as_uri()]).stdout
    assert "<summary>shop::make_table in shop::load_items</summary>" in dom
    assert not re.search(r'[", ]-?(nan|inf)[", ]', dom)
    assert dom.count("<polyline") >= 3
    for chart in "timeline", "times":
        assert f'<svg class="{chart}"' in dom
    assert dom.count('<rect class="phase"') >= 4
    assert "&lt;img src=x onerror=alert(1)&gt;" in dom


@pytest.mark.parametrize("mishap", ["sleep 600", "exit 9"])
def test_a_plan_that_is_slower_or_fails_is_dropped(far, profile, mishap):
    (far.directory / "marked.json").write_text(json.dumps(profile).replace("shop::", "<b>"))
    slow_plan = in_trials(f'[ -z "$FAR_CONFIG" ] || {mishap}')
    run = tool(far, "tune", slow_plan, "--profile=marked.json", *QUICK)
    assert "it failed, or took over twice as long; dropped" in run.stderr
    assert tomllib.loads((far.directory / "out").read_text()) == {"local": LOCAL}
    page = (far.directory / "out.html").read_text()
    assert "<b>" not in page
    assert "&#60;b&#62;load_users" in page


def test_a_saved_profile_does_not_excuse_a_command_that_never_pages(far, made):
    run = tool(far, "tune", ["true"], "--profile", made / "profile.json", check=False)
    assert (run.returncode, "never waited" in run.stderr) == (1, True), run.stderr
    assert not (far.directory / "out").exists()


def test_numpys_arrays_are_profiled_through_a_shell(far):
    script = "import numpy; a = numpy.arange(5 << 20); print(a.sum(), a.sum())"
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, script]
    tool(far, "profile", command, "--report=page")
    objects = json.loads((far.directory / "out").read_text())["objects"]
    array = max(objects, key=lambda item: item["size_bytes"])
    assert abs(array["size_bytes"] - 40 * MIB) <= 2 * MIB
    assert array["pattern"] == "sequential"
    assert any("umath" in call["module"] for call in array["calls"])
    assert "far profile" in (far.directory / "page").read_text()


@pytest.mark.parametrize(
    ("name", "command", "explanation"),
    [
        ("tune", ["sh", "-c", "echo no luck >&2; exit 7"], "status 7, and said:\n  no luck"),
        ("tune", ["no-such-command"], "command not found"),
        ("tune", paging("new:17M fill abort"), "ended by a signal (Aborted)"),
        ("profile", ["true"], "never used far memory"),
        ("tune", paging("new:4M fill cycle:1023:1:50 new:13M fill scan"), "never waited for a far"),
    ],
)
def test_a_command_that_fails_or_never_pages_leaves_the_output(far, name, command, explanation):
    (far.directory / "out").write_text("precious")
    run = tool(far, name, command, check=False)
    assert run.returncode == 1
    assert explanation in run.stderr
    assert "out was not written" in run.stderr
    assert {path.name: path.read_text() for path in far.directory.iterdir()} == {"out": "precious"}


def test_an_interrupt_ends_the_command_and_leaves_the_output(far):
    (far.directory / "out").write_text("precious")
    command = ["sh", "-c", "echo $$ > pid.new; mv pid.new pid; exec sleep 600"]
    tuner = far.start([program("far"), "tune", "--local=20M", "--output=out", "--", *command])
    wait_until((far.directory / "pid").exists, "the command starts")
    tuner.send_signal(signal.SIGINT)
    assert "stopped by a signal" in far.finish(tuner, check=False).stderr
    state = Path("/proc", (far.directory / "pid").read_text().strip(), "exe")
    wait_until(lambda: not state.exists(), "the command ends")
    assert (far.directory / "out").read_text() == "precious"


@pytest.mark.parametrize(
    ("flags", "explanation"),
    [
        (["--output=out"], "--local (or FAR_LOCAL) is required"),
        (["--local=20M"], "--output"),
        (["--local=20M", "--output=absent/out"], "cannot write absent/out"),
        (["--local=20M", "--output=."], "Is a directory"),
        (["--local=20M", "--output=out", "--report=./out"], "are one file"),
        (["--output=p.json", "--profile=p.json"], "are one file"),
        (["--local=20M", "--output=out", "--rounds=6"], "from 1 to 5"),
        (["--output=out", "--profile=absent"], "cannot read absent"),
    ],
)
def test_a_wrong_flag_starts_nothing(far, made, flags, explanation):
    shutil.copy(made / "profile.json", far.directory / "p.json")
    run = far.plain([program("far"), "tune", *flags, "--", "touch", "started"], check=False)
    assert (run.returncode, explanation in run.stderr) == (2, True), run.stderr
    assert not (far.directory / "started").exists()


@pytest.mark.parametrize(
    ("damage", "explanation"),
    [
        (lambda text: text.replace('"version":1', '"version":2'), "its version is 2"),
        (lambda text: text[: len(text) // 2], "parse error"),
        (lambda text: text.replace('"object":', '"object":99'), '"object" is not a number'),
        (lambda text: text.replace('"size_bytes":', '"size_bytes":-'), '"size_bytes" is not'),
        (with_functions(FUNCTION), '"functions" is not a list'),
        (with_functions([FUNCTION] * 101), '"functions" is not a list of 0 to 100'),
        (with_functions([FUNCTION | {"misses": -1}]), '"misses" is not a number'),
        (with_functions([FUNCTION | {"function": 7}]), "must be string"),
        (lambda _: "[" * 100_000, "nested too deeply"),
        (lambda _: "{}", 'no "format"'),
    ],
)
def test_a_damaged_profile_is_refused(far, made, damage, explanation):
    (far.directory / "bad").write_text(damage((made / "profile.json").read_text()))
    run = tool(far, "tune", ["true"], "--profile=bad", check=False)
    assert run.returncode == 2
    assert "bad is not a usable profile" in run.stderr
    assert explanation in run.stderr
