"""The release makes every kind of stored state, and today's Berth takes over while the work runs."""

import copy
import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from berth.sandbox import admission
from berth.sandbox.control_plane import ControlPlane
from berth.sandbox.operator_process import NAMESPACE
from tests.release.upgrade import Replica, install_site_rules
from tests.release.versions import lost, outline
from tests.support.kube import BERTH_KINDS, Kube
from tests.support.live import findings, refusing, wait_event, wait_status

WHY = [
    *(f"why pod/{name} -n team" for name in ("share", "large-share", "victim", "preemptor", "partial-0")),
    *(f"why job/{name} -n team" for name in ("running", "waiting", "held")),
]
REPORTS = ["top", "queue", "quota", *WHY]
WAITING = ("partial-0", "large-share", "intruder", "earlier", "preemptor", "winner")
# Words for people, and figures that move with the clock.
UNSTEADY = ("message", "usage", "estimatedStart")


def stored_state(kube):
    """All that Berth has written in the team's namespace and the cluster's own kinds, by kind and name."""
    state = {}
    for kind in (*BERTH_KINDS, "Job", "Pod", "Node"):
        for each in kube.list(kind):
            for bookkeeping in ("managedFields", "resourceVersion"):
                del each["metadata"][bookkeeping]
            state[f"{kind} {each['metadata']['name']}"] = each
    state["certificates"] = kube.get("Secret", "berth-webhook", NAMESPACE)["data"]
    return state


def with_seats_parsed(state):
    """A copy in which a held seat's allocation may gain keys, as any other object may."""
    state = copy.deepcopy(state)
    for each in state.values():
        for seat in each.get("status", {}).get("reservation", ()):
            seat["allocation"] = json.loads(seat.get("allocation", "{}"))
    return state


def group_of(kube, job):
    return kube.get("Job", job)["metadata"]["annotations"]["berth.dev/pod-group"]


def wait_job(kube, job, holds):
    def status():
        return (kube.find("PodGroup", group_of(kube, job)) or {}).get("status")

    kube.wait(lambda: (found := status()) and holds(found), f"the status of job {job}")


def pods_of(kube, job):
    return kube.list("Pod", labels=f"job-name={job}")


def wait_for_statuses(kube, name):
    """Statuses are written in turn, so once a new object has one, those that were due have been written."""
    group = {"apiVersion": "berth.dev/v1alpha1", "kind": "PodGroup", "spec": {"minMember": 1}}
    kube.create(group | {"metadata": {"name": name}}, namespace="site")
    kube.wait(lambda: kube.get("PodGroup", name, "site").get("status"), "the statuses to be written")


def try_site_rules(kube, manifests, when):
    kube.create(*manifests[when], namespace="site")
    nodes = [kube.wait_bound(f"{when}-{name}", "site")["spec"]["nodeName"] for name in ("gpu", "cpu")]
    barred = kube.wait_pending(f"{when}-barred", "barred pods", "site")
    return [*nodes, barred["reason"]]


def make_state(kube, manifests):
    kube.create(*manifests["setting"])
    wait_status(kube, "ResourcePolicy", "web", observedGeneration=1)
    kube.create(*manifests["running"])
    kube.wait(lambda: sum(each["status"]["phase"] == "Running" for each in kube.list("Pod")) == 12, "12 pods")
    wait_job(kube, "running", lambda status: status["phase"] == "Running")
    wait_job(
        kube, "reserved", lambda status: status.get("reservation") and len(pods_of(kube, "reserved")) == 2
    )
    # The release evicts a gang's members in the order in which they last changed.
    kube.patch("Pod", "loser-1", {"metadata": {"labels": {"evicted": "last"}}})
    kube.create(*manifests["waiting"])
    for name in WAITING:
        kube.wait_pending(name)
    kube.wait(lambda: "deletionTimestamp" in kube.get("Pod", "victim")["metadata"], "the eviction")
    kube.wait_gone("Pod", "loser-0")
    wait_event(kube, "loser-1", "EvictionRefused")
    wait_job(kube, "waiting", lambda status: status.get("estimatedStart"))
    wait_job(kube, "held", lambda status: status["phase"] == "Queued")
    kube.wait(lambda: kube.get("Job", "running")["status"].get("ready") == 2, "the Job's controller")
    kube.wait(lambda: kube.get("Job", "reserved")["status"].get("active") == 2, "the Job's controller")


def go_on(kube):
    """Ends what each waiter waits for. Returns where they land."""
    kube.delete("Pod", "victim", force=True)
    for pod in pods_of(kube, "reserved"):
        kube.patch("Pod", pod["metadata"]["name"], {"spec": {"schedulingGates": None}})
    for pod in pods_of(kube, "running"):
        kube.finish(pod["metadata"]["name"])
    kube.patch("Job", "held", {"metadata": {"annotations": {"berth.dev/hold": None}}})
    kube.patch("Node", "site-1", {"metadata": {"labels": {"example.com/open": "true"}}})
    landed = {
        "preemptor": [kube.wait_bound("preemptor")["spec"]["nodeName"]],
        "winner": [kube.wait_bound("winner")["spec"]["nodeName"]],
        "barred": [kube.wait_bound("before-barred", "site")["spec"]["nodeName"]],
    }
    for job in ("reserved", "waiting", "held"):
        wait_job(kube, job, lambda status: status["phase"] == "Running")
        landed[job] = [pod["spec"]["nodeName"] for pod in pods_of(kube, job)]
    return landed


@pytest.fixture(scope="module")
def upgrade(release, today, tmp_path_factory):
    """What was seen under the release, as `before`, and under today's Berth, as `after`."""
    directory, site = tmp_path_factory.mktemp("upgrade"), install_site_rules(tmp_path_factory.mktemp("site"))
    manifests = release.probe("manifests")
    (directory / "planned.json").write_text("\n---\n".join(map(json.dumps, manifests["planned"])))
    plan = f"plan -n team -f {directory}/planned.json"

    with ControlPlane(directory) as plane:
        plane.start_kubelets()
        old, new = Replica("release", release, plane, site), Replica("today", today, plane, site)
        kube, cluster = Kube(plane, old), ("--kubeconfig", plane.kubeconfig)
        for namespace in (NAMESPACE, "site", "team"):
            kube.namespace = kube.new_namespace(namespace)

        def look(version, when):
            site_rules = try_site_rules(kube, manifests, when)
            wait_for_statuses(kube, when)
            snapshot = directory / f"{when}.json"
            version.run("berth", "snapshot", snapshot, *cluster)
            return SimpleNamespace(
                site_rules=site_rules,
                reports=version.reports(*REPORTS, plan, then=cluster),
                snapshot=snapshot,
                state=stored_state(kube),
                lease=kube.get("Lease", "berth", NAMESPACE),
            )

        hindrance = ExitStack()
        try:
            old.apply_chart()
            old.take_admission()
            old.start()
            old.wait_for_line("Berth is scheduling")
            plane.wait_for_controllers()
            kube.wait(lambda: admission.in_force(kube.call), "admission")
            # A gang's eviction stays half done for as long as this holds.
            hindrance.enter_context(refusing(kube, "eviction", "request.name == 'loser-1'"))
            make_state(kube, manifests)
            before = look(release, "before")
            before.metrics = old.metrics()

            # As a rolling update does it: the new replica is ready before the old one stops.
            new.apply_chart()
            new.start()
            new.wait_for_line("Berth is standing by")
            new.take_admission()
            kube.operator = new
            assert old.process.stop() == 0
            new.wait_for_line("Berth is scheduling")
            kube.wait(lambda: admission.in_force(kube.call), "admission")
            after = look(today, "after")

            hindrance.close()
            landed = go_on(kube)
            after.metrics = new.metrics()
            yield SimpleNamespace(
                before=before, after=after, landed=landed, kube=kube, old=old, new=new, plan=plan
            )
        finally:
            old.process.kill()
            new.process.kill()


def test_the_release_stored_every_kind_of_state(upgrade):
    state = upgrade.before.state
    text = json.dumps(state)

    assert {name.split()[0] for name, each in state.items() if each.get("status")} >= set(BERTH_KINDS)
    assert state["Pod preemptor"]["status"]["nominatedNodeName"] == "contested"
    assert {each["done"] for each in state["ElasticQuota team"]["status"]["evictions"]} == {True, False}
    assert state["GPUShareClaim quarter"]["status"]["allocations"][0]["pod"] == "claimant"
    assert [each["pods"] for each in state["ResourcePolicy web"]["status"]["tiers"]] == [1, 1]
    assert state["JobQueue main"]["status"]["usageTime"]
    for mark in (
        "berth.dev/inventory",
        "berth.dev/allocation",
        "pod-deletion-cost",
        '"reservation"',
        "tls.key",
    ):
        assert mark in text


def test_nothing_is_moved_or_lost(upgrade):
    before, after = with_seats_parsed(upgrade.before.state), with_seats_parsed(upgrade.after.state)

    # A quota's pending GPUs now include the 2 of its queued job, and not the 3 held for its two preemptors.
    for quota in ("ElasticQuota all", "ElasticQuota team"):
        pending = [each[quota]["status"]["pending"].pop("nvidia.com/gpu") for each in (before, after)]
        assert pending == ["5750m", "4750m"]
    assert lost(before, after, may_change=UNSTEADY) == []
    assert after.keys() == before.keys()
    for name in (each for each in before if each.startswith("Pod ")):
        assert after[name]["spec"] == before[name]["spec"]
        assert after[name]["metadata"].get("deletionTimestamp") == before[name]["metadata"].get(
            "deletionTimestamp"
        )


def test_the_lease_changes_hands_once(upgrade):
    before, after = upgrade.before.lease, upgrade.after.lease

    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert [each["spec"]["holderIdentity"] for each in (before, after)] == ["release", "today"]
    assert after["spec"]["leaseTransitions"] == before["spec"]["leaseTransitions"] + 1


def test_each_waiter_gets_the_room_that_the_release_promised(upgrade):
    assert upgrade.landed == {
        "preemptor": ["contested"],
        "winner": ["taken"],
        "barred": ["site-1"],
        "reserved": ["kept", "kept"],
        "waiting": ["jobs", "jobs"],
        "held": ["own"],
    }
    assert findings(upgrade.kube) == []
    assert "Traceback" not in upgrade.new.process.output()


def test_reports_keep_their_keys(upgrade):
    before, after = upgrade.before.reports, upgrade.after.reports

    assert lost(outline(before), outline(after)) == []
    assert [each["exit"] for each in after.values()] == [each["exit"] for each in before.values()]


def test_metrics_keep_their_names_and_labels(upgrade):
    assert "model" in upgrade.before.metrics["berth_gpu_seconds"]
    assert lost(upgrade.before.metrics, upgrade.after.metrics) == []


def test_the_releases_snapshot_gives_the_same_answers(upgrade, release, today):
    offline = ("--snapshot", upgrade.before.snapshot)
    old, new = (each.reports(upgrade.plan, *WHY, then=offline) for each in (release, today))
    headers = [json.loads(each.snapshot.read_text()) for each in (upgrade.before, upgrade.after)]

    assert lost(outline(old), outline(new)) == []
    assert old[upgrade.plan]["json"]["starts"]
    assert lost(old[upgrade.plan], new[upgrade.plan], may_change=UNSTEADY) == []
    assert lost(*map(outline, headers)) == []


def test_a_sites_rules_work_alike(upgrade):
    assert upgrade.before.site_rules == upgrade.after.site_rules == ["site-2", "site-3", "Unschedulable"]
    assert "Barred.likeness" in upgrade.old.rule_calls()
    assert lost(upgrade.old.rule_calls(), upgrade.new.rule_calls()) == []
