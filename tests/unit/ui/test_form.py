"""The form's command line makes the form's YAML."""

import shlex

import pytest
import yaml
from typer.testing import CliRunner

from berth.cli.main import build_app
from berth.cli.ui_form import draft
from berth.errors import InvalidField

LEAST = {"name": "train", "image": "example.com/train:1"}


@pytest.mark.parametrize(
    "form",
    [
        {},
        {
            "namespace": "team",
            "queue": "q",
            "workers": "4",
            "gpus": "8",
            "gpu-model": "H100",
            "runtime": "2h",
        },
        {"gpu-percent": "25", "cpu": " 2 ", "memory": "8Gi", "queue": ""},
        {"image": "$(reboot);'`", "command": """sh -c 'echo "$HOME" > x' --dry-run"""},
    ],
)
def test_the_command_makes_the_same_manifests(form):
    made = draft(LEAST | form, ["--context", "a b"])
    _, submit, *words = shlex.split(made.command)

    printed = CliRunner().invoke(build_app(submit), [submit, "--dry-run", *words], catch_exceptions=False)

    assert list(yaml.safe_load_all(printed.stdout)) == list(yaml.safe_load_all(made.yaml))
    assert words[words.index("--context") + 1] == "a b"


def test_another_scheduler_has_yaml_and_no_command():
    made = draft(LEAST | {"scheduler": "volcano"})

    assert next(yaml.safe_load_all(made.yaml))["spec"]["template"]["spec"]["schedulerName"] == "volcano"
    assert made.command is None


@pytest.mark.parametrize(
    ("form", "field"),
    [
        ({"name": ""}, "NAME"),
        ({"name": "<b>"}, "NAME"),
        ({"image": ""}, "--image"),
        ({"workers": "0"}, "--workers"),
        ({"gpus": "9" * 5000}, "--gpus"),
        ({"gpu-model": "H100"}, "--gpu-model"),
        ({"command": "echo 'open"}, "COMMAND"),
        ({"command": "a\nb"}, "command"),
        ({"scheduler": "A B"}, "scheduler"),
    ],
)
def test_a_bad_field_is_named(form, field):
    with pytest.raises(InvalidField) as raised:
        draft(LEAST | form)

    assert raised.value.field == field
