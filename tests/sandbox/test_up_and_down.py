import doctest
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from berth.sandbox.background import OWNER_FILE, process_identity
from berth.sandbox.binaries import PROGRAMS, ensure_binaries
from tests.support.docs import DOCS, blocks
from tests.support.processes import assert_nothing_is_left, private_environment, processes_under
from tests.support.waiting import wait_for

SANDBOX = [sys.executable, "-m", "berth", "sandbox"]


@pytest.fixture
def environment(tmp_path):
    private = private_environment(tmp_path)
    path = f"{Path(sys.executable).parent}{os.pathsep}{private['PATH']}"
    return private | {"PATH": path, "KUBECACHEDIR": str(tmp_path / "kubectl")}


@pytest.fixture
def run(environment):
    def command(*args):
        return subprocess.run([*SANDBOX, *map(str, args)], env=environment, capture_output=True, text=True)

    yield command
    command("down")


def run_script(lines, environment):
    return subprocess.run(["sh", "-ec", "\n".join(lines)], env=environment, capture_output=True, text=True)


def wait_for_output(transcript, exports, environment):
    """Asks again until the answer is the one shown, as a reader would who was too quick."""
    command, _, shown = transcript.removeprefix("$ ").partition("\n")
    answers = []

    def matches():
        answers.append(run_script([*exports, command], environment))
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        return doctest.OutputChecker().check_output(shown, answers[-1].stdout, flags)

    wait_for(matches, transcript, explain=lambda: answers[-1].stdout + answers[-1].stderr)


def follow_tutorial(exports, environment):
    """All but its first and last commands, which start and stop the sandbox."""
    page = (DOCS / "tutorial.md").read_text()
    first, *steps, last = re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert (first, last) == (("sh", "berth sandbox up\n"), ("sh", "berth sandbox down\n"))
    for language, text in steps:
        if language == "console":
            wait_for_output(text, exports, environment)
        else:
            done = run_script([*exports, text], environment)
            assert done.returncode == 0, f"{text}{done.stderr}"


def test_the_tutorial_and_what_up_prints_work_and_down_removes_it_all(run, environment, tmp_path):
    (tmp_path / "config.yaml").write_text("defragmentation: {maxMovesPerHour: 7}")
    up = run("up", "--config", tmp_path / "config.yaml")
    assert up.returncode == 0, up.stderr
    printed = [line for line in up.stdout.splitlines() if line.startswith("  ")]
    [documented] = [each for each in blocks("sandbox.md", "sh") if each.startswith("kubectl run")]

    follow_tutorial([line for line in printed if line.startswith("  export ")], environment)
    shell = run_script([*printed, documented, "berth defrag"], environment)

    assert shell.returncode == 0, shell.stderr
    assert re.search(r"To see it in a browser: berth ui --kubeconfig \S.*kubeconfig", up.stdout)
    assert re.search(r"h100-1 +Ready", shell.stdout)
    assert "pod/finetune created" in shell.stdout
    assert "pod/brief condition met" in shell.stdout
    assert "the hour's limit leaves 7 moves" in shell.stdout
    (tmp_path / "tenant").write_text(run("kubeconfig", "--tenant", "vision").stdout)
    ours = [f"--kubeconfig={tmp_path / 'tenant'}", f"--cache-dir={tmp_path / 'kubectl'}"]
    for asked, answer in (("create podgroups", "yes"), ("list pods -n default", "no"), ("list nodes", "no")):
        words = [ensure_binaries() / "kubectl", *ours, "auth", "can-i", *asked.split()]
        assert subprocess.run(words, capture_output=True, text=True).stdout.strip() == answer
    assert "metadata.name: Invalid value" in run("kubeconfig", "--tenant", "No/Good").stderr
    second = run("up")
    assert (second.returncode, "already running" in second.stderr) == (1, True)
    assert "Removed" in run("down").stdout
    assert_nothing_is_left(tmp_path)
    assert "No sandbox" in run("down").stdout


def test_a_version_that_it_does_not_have_starts_nothing(run, tmp_path):
    up = run("up", "--kubernetes", "1.29")

    assert (up.returncode, "no Kubernetes '1.29'; give one of 1.30.3," in up.stderr) == (1, True)
    assert_nothing_is_left(tmp_path)


def test_an_interrupted_up_leaves_nothing(environment, tmp_path):
    ensure_binaries()
    with subprocess.Popen([*SANDBOX, "up"], env=environment, stderr=subprocess.DEVNULL) as up:
        try:
            wait_for(lambda: list(tmp_path.rglob("kube-apiserver.log")), "the API server")
        finally:
            up.send_signal(signal.SIGINT)

    assert up.returncode == 130
    assert_nothing_is_left(tmp_path)


def test_a_failed_start_names_the_cause_and_leaves_nothing(run, environment, tmp_path):
    real = ensure_binaries()
    broken = tmp_path / "cache" / real.parent.name / "bin"
    broken.mkdir(parents=True)
    (broken.parent / ".complete").touch()
    for program in set(PROGRAMS) - {"kube-apiserver"}:
        (broken / program).symlink_to(real / program)
    (broken / "kube-apiserver").write_text("#!/bin/sh\necho out of order; exit 3\n")
    (broken / "kube-apiserver").chmod(0o755)
    environment["BERTH_CACHE_DIR"] = str(tmp_path / "cache")

    up = run("up")

    assert up.returncode == 1
    assert "kube-apiserver exited with status 3: out of order" in up.stderr
    assert_nothing_is_left(tmp_path)


def test_down_spares_a_process_that_has_inherited_the_pid(run, tmp_path):
    stale = tmp_path / "stale"
    stale.mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=tmp_path) as bystander:
        (stale / OWNER_FILE).write_text(f"{bystander.pid} {process_identity(os.getpid())}\n")

        assert run("down", "--dir", stale).returncode == 0

        assert processes_under(tmp_path) == [bystander.pid]
    assert not stale.exists()


def test_a_directory_of_the_users_own_is_left_alone(run, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "thesis").write_text("years of it")

    assert "is not empty and is not a sandbox" in run("up", "--dir", tmp_path / "work").stderr
    assert "No sandbox" in run("down", "--dir", tmp_path / "work").stdout
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["thesis"]
