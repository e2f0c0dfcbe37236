import logging
import re
from pathlib import Path

import pytest
import typer

from berth.cli.main import build_app, main


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--node-name=a,b", "--node-name: is not a node's name"),
        ("--reserved-cpus=3-1", "--reserved-cpus: '3-1' is not a list of CPUs"),
        ("--guard-library=missing.so", "--guard-library: missing.so is not a file"),
        ("--cdi-kind=nvidia", "--cdi-kind: must be vendor/class"),
        ("--cdi-kind=a/b --delivery=environment", "--cdi-kind: can't be given with --delivery=environment"),
        ("--opt-in-label=a=true", "--opt-in-label: must be a label's key alone"),
        ("--state-dir=file/state", "--state-dir: cannot write to"),
    ],
)
def test_a_bad_flag_is_named(tmp_path, monkeypatch, capsys, flag, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    private = [f"--{name}=none" for name in ("kubeconfig", "kubelet-dir", "runtime-socket", "state-dir")]

    with pytest.raises(SystemExit):
        main(["agent", "--node-name=n1", *private, *flag.split()])

    assert capsys.readouterr().err.startswith(f"berth: {complaint}")


def test_a_tenant_s_text_forges_no_line_of_the_log(monkeypatch, capsys):
    async def run_agent(options, stop):
        logging.getLogger("berth.agent").warning("Refused ml/p: %s", "a\nINFO forged\x1b[2J")

    monkeypatch.setattr("berth.agent.daemon.run_agent", run_agent)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)

    with pytest.raises(SystemExit):
        main(["agent", "--node-name=n1", "--kubeconfig=none"])

    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(r"WARNING Refused ml/p: a\nINFO forged\x1b[2J")


def test_the_example_in_the_manual_parses():
    page = (Path(__file__).resolve().parents[3] / "docs/agent.md").read_text()
    command = typer.main.get_command(build_app("agent")).commands["agent"]

    example = re.search(r"^berth agent (.*)", page, re.MULTILINE)[1]
    assert command.make_context("agent", example.split()).params["node_name"] == "gpu-1"
