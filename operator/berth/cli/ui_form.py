"""The web view's form for a new job, as the flags and the manifests of `berth submit`."""

import shlex
from collections.abc import Mapping, Sequence

from msgspec import Struct

from berth.api import names
from berth.api.inventory import MAX_CARDS
from berth.api.kinds.fields import ObjectName
from berth.api.kinds.parsing import value_fault
from berth.api.text import comma_separated
from berth.cli.submission import Submission, manifests
from berth.cli.submit_checks import MOST_PODS, check
from berth.errors import InvalidField
from berth.manifests.writing import as_yaml

# A field has the name of its flag.
_FLAGS = (
    "namespace",
    "image",
    "queue",
    "workers",
    "gpus",
    "gpu-percent",
    "gpu-model",
    "cpu",
    "memory",
    "runtime",
)


class Draft(Struct):
    yaml: str
    # None for a scheduler that `berth submit` doesn't name.
    command: str | None


def draft(form: Mapping[str, str], target_flags: Sequence[str] = ()) -> Draft:
    """`target_flags` lead the command to the cluster that the page shows."""
    given = {key: text for key, value in form.items() if (text := value.strip())}
    for key, text in given.items():
        if not text.isprintable():
            raise InvalidField(key, "must be one line of visible characters")
    try:
        command = shlex.split(given.get("command", ""))
    except ValueError as error:
        raise InvalidField("COMMAND", str(error).lower()) from None
    ask = Submission(
        name=given.get("name", ""),
        image=given.get("image", ""),
        command=command,
        namespace=given.get("namespace"),
        queue=given.get("queue"),
        workers=_number(given, "workers", MOST_PODS) or 1,
        gpus=_number(given, "gpus", MAX_CARDS) or 0,
        gpu_percent=_number(given, "gpu-percent", 100),
        models=comma_separated(given.get("gpu-model", "")),
        cpu=given.get("cpu"),
        memory=given.get("memory"),
        runtime=given.get("runtime"),
    )
    check(ask)
    job, *others = manifests(ask)
    if (scheduler := given.get("scheduler", names.SCHEDULER)) != names.SCHEDULER:
        if value_fault(ObjectName, scheduler):
            raise InvalidField("scheduler", f"{scheduler!r:.60} is not a scheduler's name")
        job["spec"]["template"]["spec"]["schedulerName"] = scheduler
        return Draft(as_yaml([job, *others]), None)
    flags = [word for key in _FLAGS if key in given for word in (f"--{key}", given[key])]
    words = ["berth", "submit", ask.name, *flags, *target_flags, *["--"] * bool(command), *command]
    return Draft(as_yaml([job, *others]), shlex.join(words))


def _number(given: Mapping[str, str], key: str, most: int) -> int | None:
    if (text := given.get(key)) is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most):
        raise InvalidField(f"--{key}", f"must be a whole number from 1 to {most:,} (got {text!r:.20})")
    return int(text)
