"""Idle evictions, limits on run time and maintenance windows."""

import json
from collections.abc import Iterable
from datetime import datetime

from tests.support.auditor.cards import (
    card_charges,
    grants_of,
)
from tests.support.auditor.objects import (
    INVENTORY,
    Json,
    annotation_of,
    duration,
    key_of,
    moment,
    namespace_of,
)

MAINTENANCE = "berth.dev/maintenance"


def audit_idle_eviction(nodes: list[Json], quotas: list[Json], victims: list[Json], now: float) -> list[str]:
    """The faults in evicting these pods as idle, by the agents' reports and the warnings on record."""
    by_name = {quota["metadata"]["name"]: quota for quota in quotas}
    inventories = {
        node["metadata"]["name"]: json.loads(annotation_of(node, INVENTORY) or "{}") for node in nodes
    }
    findings = []
    for pod in (pod for pod in victims if card_charges(pod, grants_of(pod))):
        path = [each for each in quotas if namespace_of(pod) in each["spec"].get("namespaces", ())]
        while path and (parent := path[-1]["spec"].get("parent")):
            path.append(by_name[parent])
        limits = [duration(each["spec"]["idleAfter"]) for each in path if each["spec"].get("idleAfter")]
        uid, inventory = pod["metadata"]["uid"], inventories[pod["spec"]["nodeName"]]
        report = inventory.get("idle", {"pods": {}})
        warnings = [each for quota in path for each in quota.get("status", {}).get("idlePods") or ()]
        warned = [
            datetime.fromisoformat(each["warned"]).timestamp() for each in warnings if each["uid"] == uid
        ]
        if not limits:
            findings.append(f"pod {key_of(pod)} is under no idleAfter")
        elif uid not in report["pods"] or now >= report["expires"] or inventory.get("notServing"):
            findings.append(f"pod {key_of(pod)} is in no current report")
        elif report["measured"] - report["pods"][uid] < min(limits):
            findings.append(f"pod {key_of(pod)} has not been idle for long enough")
        elif not warned or now < warned[0] + min(min(limits) / 2, 600):
            findings.append(f"pod {key_of(pod)} has not had its notice")
    return findings


def audit_limits(queues: Iterable[Json], groups: Iterable[Json], now: float) -> list[str]:
    """Under limits that have stood since the jobs came, and an operator that has caught up."""
    limits = {each["metadata"]["name"]: each["spec"].get("maxRuntime", "") for each in queues}
    findings = []
    for group in groups:
        limit, declared = limits.get(group["spec"].get("queue"), ""), group["spec"].get("expectedRuntime")
        released = None
        for entry in group.get("status", {}).get("history", ()) if limit else ():
            released = moment(entry["time"]) if entry["event"] == "Released" else released
            if (
                entry["cause"] == "MaxRuntime"
                and released
                and moment(entry["time"]) < released + duration(limit)
            ):
                findings.append(f"gang {key_of(group)}: it was stopped before its queue's limit")
        if not (limit and (since := group.get("status", {}).get("admittedAt"))):
            continue
        if declared and duration(declared) > duration(limit):
            findings.append(f"gang {key_of(group)}: it was released although it declares more than the limit")
        warned = any(each["type"] == "NearMaxRuntime" for each in group["status"]["conditions"])
        if now > moment(since) + duration(limit) and not warned and group["status"]["phase"] == "Running":
            findings.append(f"gang {key_of(group)}: it is past its queue's limit, and was not warned")
    return findings


def audit_windows(nodes: Iterable[Json], bound: Iterable[tuple[Json, float]], now: float) -> list[str]:
    """The faults of pods that have just been bound, each given with the time by which it must have ended."""
    windows = {node["metadata"]["name"]: annotation_of(node, MAINTENANCE) for node in nodes}
    findings = []
    for pod, end in bound:
        begins, _, length = (windows[pod["spec"]["nodeName"]] or "").partition("/")
        if begins and now < (start := moment(begins)) + duration(length) and (start <= now or start < end):
            findings.append(f"pod {key_of(pod)} was bound to a node whose maintenance it would run into")
    return findings
