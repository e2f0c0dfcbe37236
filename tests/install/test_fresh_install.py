"""Berth as a user gets it: installed into a new virtual environment, away from the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import assert_nothing_is_left, private_environment

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]

CHECKOUT = Path(__file__).resolve().parents[2]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def a_wheel(directory):
    """`build` makes it from the sdist, so both are tried."""
    run(sys.executable, "-m", "build", "--outdir", directory, CHECKOUT)
    return next(directory.glob("*.whl"))


def files_in(folder):
    return {each.relative_to(folder) for each in folder.rglob("*")}


def the_last_commit(_):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [a_wheel, the_last_commit])
def test_a_fresh_install_runs_the_demo(source, tmp_path):
    programs, root = tmp_path / "venv" / "bin", tmp_path / "run"
    root.mkdir()
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", "--quiet", "--no-compile", source(tmp_path / "dist"), cwd=tmp_path)

    output = run(programs / "berth", "demo", cwd=root, env=private_environment(root))

    for example in (CHECKOUT / "examples").glob("*.yaml"):
        assert example.name in output
    assert "finetune: on h100-1" in output
    assert run(programs / "kubectl-berth", "--version").startswith("berth ")
    assert_nothing_is_left(root)
    (page,) = programs.parent.glob("lib/*/site-packages/berth/ui/static")
    assert files_in(page) == files_in(CHECKOUT / "operator/berth/ui/static")
