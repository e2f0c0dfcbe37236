"""Checking the flags of `berth submit`. Each fault is an InvalidField that names its flag."""

import posixpath
import re
from collections.abc import Iterable
from typing import Any

from berth.api import names
from berth.api.kinds import fields
from berth.api.kinds.parsing import check_value
from berth.api.quantity import MIB, parse_duration, parse_quantity
from berth.cli.submission import (
    INDEX,
    SHARED_MEMORY,
    Domain,
    Framework,
    Mount,
    Source,
    Submission,
    Toleration,
    tensorflow_environment,
)
from berth.cluster.plugins.amounts import is_extended
from berth.errors import InvalidField

# The Job API allows no more in an indexed Job.
MOST_PODS = 100_000
# Linux starts no program with a longer variable; the rest is room for its name and the task.
_LONGEST_VARIABLE = 128 * 1024 - 128
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
# A PodGroup takes no more of either sort.
_MOST_DOMAINS = 8
# Any other duration must be above zero.
_NO_GRACE = ("0s", "0m", "0h", "0d")
_OWN_FLAGS = {
    "cpu": "--cpu",
    "memory": "--memory",
    names.GPU: "--gpus",
    names.GPU_MEMORY: "--gpu-memory",
    names.GPU_PERCENT: "--gpu-percent",
}


def read_env(texts: Iterable[str]) -> dict[str, str]:
    env = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not re.fullmatch(r"[-._a-zA-Z][-._a-zA-Z0-9]*", name):
            raise InvalidField("--env", f"must be NAME=VALUE (got {name[:40]!r})")
        env[name] = value
    return env


def read_mounts(texts: Iterable[str]) -> list[Mount]:
    mounts: dict[str, Mount] = {}
    for text in texts:
        match = re.fullmatch(rf"(?:({'|'.join(Source)})/)?([^:/]+):(/[^:]*)(?::(ro|rw))?", text)
        if match is None:
            expected = "CLAIM:/PATH, configmap/NAME:/PATH or secret/NAME:/PATH, with :ro for read-only"
            raise InvalidField("--volume", f"must be {expected} (got {text[:80]!r})")
        source, name, path = Source(match[1] or Source.CLAIM), match[2], posixpath.normpath(match[3])
        check_value("--volume", fields.ObjectName, name)
        if path in (*mounts, SHARED_MEMORY, "/"):
            raise InvalidField("--volume", f"something else is mounted at {path}")
        mounts[path] = Mount(source, name, path, match[4] == "ro")
    return list(mounts.values())


def read_node_selector(texts: Iterable[str]) -> dict[str, str]:
    parts = (part for text in texts for part in text.split(","))
    return _pairs("--node-selector", "KEY=VALUE", parts, fields.LabelKey, fields.LabelValue)


def read_resources(texts: Iterable[str]) -> dict[str, str]:
    flag = "--resource"
    resources = _pairs(flag, "NAME=AMOUNT", texts, fields.ResourceName, fields.Quantity)
    for name, amount in resources.items():
        if name in _OWN_FLAGS or name.startswith(f"{names.GROUP}/"):
            raise InvalidField(flag, f"can't set {name}; use {_OWN_FLAGS.get(name, 'the --gpu options')}")
        if not ("/" in name or name == "ephemeral-storage" or name.startswith("hugepages-")):
            raise InvalidField(flag, f"must have a prefix, as in rdma/hca (got {name!r})")
        if is_extended(name) and parse_quantity(amount).denominator != 1:
            raise InvalidField(flag, f"{name} must be a whole number (got {amount!r})")
    return resources


def read_toleration(text: str) -> Toleration:
    """As `kubectl taint` writes a taint."""
    flag, (pair, colon, effect) = "--toleration", text.partition(":")
    key, equals, value = pair.partition("=")
    check_value(flag, fields.LabelKey, key)
    check_value(flag, fields.LabelValue, value)
    if colon and effect not in _EFFECTS:
        raise InvalidField(flag, f"the effect must be one of {', '.join(_EFFECTS)} (got {effect[:40]!r})")
    return Toleration(key, value if equals else None, effect or None)


def read_topology(texts: Iterable[str]) -> list[Domain]:
    flag, domains = "--topology", {}
    for text in texts:
        key, colon, mode = text.partition(":")
        check_value(flag, fields.LabelKey, key)
        if colon and mode not in ("required", "preferred"):
            raise InvalidField(flag, f"must be KEY, KEY:required or KEY:preferred (got {text[:80]!r})")
        domains[key] = Domain(key, required=mode != "preferred")
    if len(domains) > _MOST_DOMAINS:
        raise InvalidField(flag, f"takes at most {_MOST_DOMAINS} keys (got {len(domains)})")
    return list(domains.values())


def _pairs(flag: str, form: str, texts: Iterable[str], key_kind: Any, value_kind: Any) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise InvalidField(flag, f"must be {form} (got {text[:80]!r})")
        check_value(flag, key_kind, key)
        check_value(flag, value_kind, value)
        if pairs.setdefault(key, value) != value:
            raise InvalidField(flag, f"gives {key} two values")
    return pairs


def check(ask: Submission) -> None:
    _check_values(ask)
    tensorflow, role_flag = ask.framework is Framework.TENSORFLOW, "--ps" if ask.ps else "--chief"
    ours = {INDEX, "TF_CONFIG"} if ask.has_roles else {INDEX}
    host = f"{ask.name}-{ask.pods - 1}"
    faults = (
        (not ask.name[0].isalpha(), "NAME", "must start with a letter, since a Service gets this name"),
        (len(host) > fields.MAX_LABEL_LENGTH, "NAME", f"is too long: host name {host} is over 63 characters"),
        (ask.image.split() != [ask.image], "--image", "must be an image's name, without spaces"),
        (ask.has_roles and not tensorflow, role_flag, "needs --framework tensorflow"),
        (ask.has_roles and ask.count, role_flag, "can't go with --count: each run of a sweep is one pod"),
        (ask.has_roles and not ask.command, role_flag, "needs a command after --, to set TF_CONFIG for"),
        (ask.count and ask.workers > 1, "--workers", "can't go with --count; --parallel limits a sweep"),
        (ask.after and not ask.queue, "--after", "needs --queue, where the job waits meanwhile"),
        (ask.min_workers and ask.count, "--min-workers", "can't go with --count: a sweep needs only one pod"),
        ((ask.min_workers or 0) > ask.workers, "--min-workers", f"can't be over --workers, {ask.workers}"),
        (ask.elastic and tensorflow, "--min-workers", "needs --framework pytorch: TF_CONFIG is fixed"),
        (ask.elastic and not ask.command, "--min-workers", "needs a command after --, such as torchrun"),
        (
            ask.runtime and ask.time_limit and parse_duration(ask.runtime) > parse_duration(ask.time_limit),
            "--time-limit",
            f"is under --runtime, {ask.runtime}",
        ),
        (ask.parallel and not ask.count, "--parallel", "needs --count"),
        (ask.pods > MOST_PODS, "--workers", f"a Job has at most {MOST_PODS:,} pods"),
        (
            ask.models and not (ask.gpus or ask.shares),
            "--gpu-model",
            "needs --gpus, --gpu-memory or --gpu-percent",
        ),
        (ours & ask.env.keys(), "--env", f"can't set {' or '.join(sorted(ours))}, which differs by pod"),
        (
            tensorflow
            and any(len(text) > _LONGEST_VARIABLE for text in tensorflow_environment(ask).values()),
            "--workers",
            "are too many: TF_CONFIG would be over the 128 KiB that Linux allows a variable",
        ),
    )
    for found, flag, cause in faults:
        if found:
            raise InvalidField(flag, cause)


def _check_values(ask: Submission) -> None:
    for flag, kind, value in (
        ("NAME", fields.DNSLabel, ask.name),
        ("--namespace", fields.DNSLabel, ask.namespace),
        ("--queue", fields.LabelledObjectName, ask.queue),
        ("--priority-class", fields.ObjectName, ask.priority_class),
        ("--runtime", fields.Duration, ask.runtime),
        ("--time-limit", fields.Duration, ask.time_limit),
        ("--grace", fields.Duration, None if ask.grace in _NO_GRACE else ask.grace),
        ("--service-account", fields.ObjectName, ask.service_account),
        *(("--image-pull-secret", fields.ObjectName, name) for name in ask.pull_secrets),
        ("--cpu", fields.Quantity, ask.cpu),
        ("--memory", fields.Quantity, ask.memory),
        ("--shm-size", fields.Quantity, ask.shm_size),
        ("--gpu-memory", fields.CardMemory, ask.gpu_memory),
        *(("--gpu-model", fields.GPUModel, model) for model in ask.models),
    ):
        if value is not None:
            check_value(flag, kind, value)
    for flag, size in (("--memory", ask.memory), ("--shm-size", ask.shm_size)):
        if size is not None and parse_quantity(size) < MIB:
            raise InvalidField(flag, f"is under 1Mi; give a unit, as in 16Gi (got {size!r})")
    if ask.no_shm and ask.shm_size:
        raise InvalidField("--shm-size", "can't be given with --no-shm")
    if ask.memory and ask.shm_size and parse_quantity(ask.shm_size) > parse_quantity(ask.memory):
        raise InvalidField("--shm-size", f"is part of --memory, so it can't be over {ask.memory}")
