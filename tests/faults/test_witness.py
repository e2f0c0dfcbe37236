"""Each of the fault run's checks, on a made-up history that breaks its promise."""

import json

import pytest

from benchmarks.faults import work
from benchmarks.faults.closures import STALE_RENEWALS
from benchmarks.faults.findings import Journal, Promise
from benchmarks.faults.witness import PATIENCE_SECONDS, STARVING_SECONDS, Witness
from benchmarks.job_lives.judge import Change
from berth.api import names
from berth.api.text import timestamp
from tests.support.dra import a_resource_claim, allocated_to
from tests.support.manifests import a_group, a_job, a_node, a_pod, a_quota, in_maintenance

NOW = 1_800_000_000
CARDS = work.POOLS["agent"] * work.CARDS
NODE = a_node("agent-0", cards=["16Gi"] * CARDS)


def findings_of(*history, seconds=PATIENCE_SECONDS + 1):
    """A number lets that many seconds pass, and a list is of objects that are deleted."""
    found, now = [], NOW
    witness = Witness(found.append)
    for version, step in enumerate((NODE, *history, 0, seconds)):
        if isinstance(step, int):
            now += step
            witness.tick(now, led=now)
            continue
        for body in step if isinstance(step, list) else [step]:
            stored = body | {"metadata": {"uid": body["metadata"]["name"]} | body["metadata"]}
            witness.see(Change(version, now, body["kind"], stored, gone=isinstance(step, list)))
    return found


def pod(name, *cards, team="vision", phase="Running", **options):
    """It waits if it has no cards."""
    grants = [{"uuid": f"GPU-agent-0-{card}", "memoryMiB": 16384, "percent": 100} for card in cards]
    allocation = {names.ALLOCATION: json.dumps({"containers": {"main": {"gpus": grants}}})}
    where = {"node": "agent-0", "annotations": allocation} if cards else {}
    manifest = a_pod(name, namespace=team, gpus=len(cards) or 1, **where, **options)
    return manifest | {"status": {"phase": phase if cards else "Pending"}}


def replica(name, *cards):
    manifest = pod(name, *cards)
    manifest["metadata"]["ownerReferences"] = [{"name": "web", "controller": True}]
    return manifest


def gang(name, size, **status):
    return a_group(name, size, namespace="vision") | {"status": status}


def job(ended=None, **status):
    manifest = a_job("j", a_pod("j", gpus=1), parallelism=1, completions=2, backoffLimit=1)
    return manifest | {"status": {"conditions": [{"type": ended, "status": "True"}] * bool(ended), **status}}


def released(admitted=True, event="Released", cause="ItsTurn"):
    entry = {"time": timestamp(NOW), "event": event, "cause": cause, "message": ""}
    conditions = [{"type": "Admitted", "status": str(admitted)}]
    group = gang(
        "job-j", 1, conditions=conditions, history=[entry], phase="Running" if admitted else "Queued"
    )
    group["metadata"]["annotations"] = {names.JOB: "Job/j"}
    return group


def evicted(name, at=0, team="vision", **more):
    entry = {"time": timestamp(NOW + at), "namespace": team, "pod": name, "cause": "", "done": True}
    return a_quota(team) | {"status": {"evictions": [entry | {"for": "speech/new", **more}]}}


def claim(name):
    return allocated_to(a_resource_claim(name, namespace="vision"), "n", "gpu-0")


OF_JOB = {"labels": {"job-name": "j"}}
BETWEEN_WAVES = [job(), released(), pod("j-0", 0, **OF_JOB), pod("j-0", 0, phase="Succeeded", **OF_JOB)]
JOB_ENDS = [pod("j-1", 0, phase="Succeeded", **OF_JOB), [job("Complete")]]
TAKES_ALL = [pod("all", *range(CARDS)), [pod("all", *range(CARDS))]]
EVICTION = [replica("old", 0), pod("new", team="speech"), [replica("old", 0)], evicted("old")]
WINDOW = in_maintenance(NODE, NOW, "1h")
LEASE = {"kind": "Lease", "metadata": {"name": "berth"}}
CORDONED = NODE | {"spec": {"unschedulable": True}}

BROKEN = {
    "card 0 is overbooked": (Promise.NOT_OVERBOOKED, [pod("a", 0), pod("b", 0), [pod("a", 0)]]),
    "is in vision/a and vision/b": (Promise.NOT_OVERBOOKED, [claim("a"), claim("b"), [claim("a")]]),
    "is over its max": (
        Promise.NOT_OVERBOOKED,
        [a_quota("q", namespaces=["vision"], max={names.GPU: 1}), pod("a", 0, 1), [pod("a", 0, 1)]],
    ),
    "whose maintenance": (Promise.NOT_OVERBOOKED, [WINDOW, *[LEASE] * STALE_RENEWALS, pod("a", 0)]),
    "is partial": (Promise.WHOLE_GANGS, [gang("g", 2, scheduled=1), pod("a", 0, group="g")]),
    "all left 0 GPUs for 1": (Promise.ROOM_KEPT, [*BETWEEN_WAVES, *TAKES_ALL, *JOB_ENDS]),
    "queued again": (Promise.ROOM_KEPT, [*BETWEEN_WAVES, released(False, "Requeued", "RoomLost")]),
    "failed through Berth": (Promise.NO_FAILURE, [job(), [job("Failed", failed=2)]]),
    "spent a retry": (Promise.NO_FAILURE, [job(), [job("Complete", failed=1)]]),
    "waits within its quota's min": (Promise.GUARANTEE, [pod("a", team=work.OWED, labels={"app": "a"})]),
    "within its min was evicted": (Promise.GUARANTEE, [evicted("a", team=work.OWED, forQuota="speech")]),
    "for speech/new, which waits": (Promise.USEFUL_EVICTIONS, [*EVICTION, replica("again", 0)]),
    "evicted twice": (
        Promise.USEFUL_EVICTIONS,
        [*EVICTION, 5, replica("again", 0), evicted("again", 5), pod("new", 1, team="speech")],
    ),
    "misstates its use": (Promise.TRUTH, [a_quota("q", namespaces=["vision"]), pod("a", 0)]),
    "how many members": (Promise.TRUTH, [gang("g", 1, scheduled=1)]),
    "has MemberFailed": (Promise.TRUTH, [job(), released(True, "Restarted", "MemberFailed")]),
    "is not said to be InvalidRequest": (Promise.TRUTH, [pod("misfit-share")]),
}
KEPT = {
    "a window is announced as the API server stalls": [WINDOW, LEASE, 30, pod("a", 0)],
    "a gang is mended": [gang("g", 2, scheduled=2), pod("a", 0, group="g"), 0, 50, pod("b", 1, group="g")],
    "a job's room stays free": [*BETWEEN_WAVES, pod("most", *range(1, CARDS)), *JOB_ENDS],
    "a job's node was drained": [*BETWEEN_WAVES, CORDONED, NODE, *TAKES_ALL, *JOB_ENDS],
    "the beneficiary starts": [*EVICTION, pod("new", 0, team="speech")],
    "the beneficiary yields": [*EVICTION, pod("urgent", 0, team="speech", priority=9)],
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_promise_is_found(words):
    promise, history = BROKEN[words]

    found = findings_of(*history)

    assert {each.promise for each in found} == {promise}
    assert any(words in each.text for each in found)


@pytest.mark.parametrize("case", KEPT)
def test_a_kept_promise_is_not(case):
    assert findings_of(*KEPT[case]) == []


def test_work_that_never_ends_is_found():
    assert [each.promise for each in findings_of(job(), seconds=STARVING_SECONDS + 1)] == [
        Promise.NO_STARVING
    ]


def test_only_the_end_of_older_work_excuses_a_wait():
    other = {"kind": "ReplicaSet", "metadata": {"name": "other", "namespace": "vision"}}
    half = STARVING_SECONDS // 2 + 1

    assert findings_of(other, 1, job(), 1, half, [other], seconds=half) == []
    assert len(findings_of(other, 1, job(), 1, half, [other], seconds=2 * half)) == 1
    assert len(findings_of(job(), 1, other, 1, half, [other], seconds=half)) == 1


def test_a_finding_is_stored_with_the_objects_of_its_moment(tmp_path):
    journal = Journal(tmp_path, print)

    journal.found("wrong", {"Node": [NODE]})

    assert json.loads((tmp_path / "finding-1.json").read_text())["objects"] == {"Node": [NODE]}
    assert "FINDING 1: wrong" in (tmp_path / "faults.log").read_text()
