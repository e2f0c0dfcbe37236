"""What `berth answer` tells a tenant of `why`: all that an administrator is told, but for others' names."""

import msgspec
import pytest

from berth.answers.topics import explain_to_tenant
from berth.api import names
from berth.api.kinds import ELASTIC_QUOTA
from berth.cluster.records import read_record
from berth.errors import BerthError
from berth.placement.quotas.tree import QuotaTree
from berth.reports.privacy import Privacy
from berth.reports.quotas import arrange
from berth.reports.tenant import own_quotas
from berth.why.report import DeviceHolder, DeviceShortage, Explanation, Move, PastEviction, Source, moment
from berth.why.subject import Objects, Subject, parse_subject
from berth.why.text import lines_of
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_class, a_node, a_pod, a_queue, a_quota
from tests.support.why import ask, snapshot_after
from tests.support.why_cases import WAITERS, Waiter

OTHER = "secret-team"
ONE = {names.GPU: 1}


def tenants_answer(snapshot, subject):
    kind, name = parse_subject([subject])
    return explain_to_tenant(snapshot, Subject(kind, "mine", name))


def theirs(name="secret-pod", **fields):
    return a_pod(name, namespace=OTHER, gpus=1, **fields)


def mine(**fields):
    return a_pod("train", namespace="mine", gpus=1, **fields)


def outranked():
    return Waiter("pod/train", [[a_node("gpu", gpus=1), a_class("urgent", 1000), theirs()], [mine()]])


def behind_a_guarantee():
    quotas = [a_quota(each, namespaces=[each], min=ONE) for each in ("mine", OTHER)]
    return Waiter("pod/train", [[a_node("gpu", gpus=1), *quotas, theirs()], [mine()]])


def behind_a_lending_limit():
    lender = a_quota(OTHER, namespaces=[OTHER], min=ONE, lendingLimit={names.GPU: 0})
    return Waiter(
        "pod/train", [[a_node("gpu", gpus=1), lender, a_quota("own", namespaces=["mine"])], [mine()]]
    )


def behind_a_budget():
    quotas = a_quota("own", namespaces=["mine"], min=ONE), a_quota(OTHER, namespaces=[OTHER])
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "secret-budget", "namespace": OTHER},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "secret"}}},
    }
    borrower = theirs(labels={"app": "secret"})
    return Waiter("pod/train", [[a_node("gpu", gpus=1), *quotas, budget, borrower], [mine()]])


def reclaimed():
    quotas = a_quota(OTHER, namespaces=[OTHER], min=ONE), a_quota("own", namespaces=["mine"])
    return Waiter("pod/train", [[a_node("gpu", gpus=1), *quotas, mine()], [theirs()]])


@pytest.mark.parametrize(
    "case", [outranked, behind_a_guarantee, behind_a_lending_limit, behind_a_budget, reclaimed]
)
def test_no_name_of_another_namespace_is_told(case):
    waiter = case()
    snapshot = snapshot_after(*waiter.waves)
    whole, told = ask(snapshot, waiter.subject, "mine"), tenants_answer(snapshot, waiter.subject)

    assert b"secret" in msgspec.json.encode(whole)
    assert b"secret" not in msgspec.json.encode(told)
    assert (told.state, len(told.blockers), len(told.suggestions), len(told.evictions)) == (
        whole.state,
        len(whole.blockers),
        len(whole.suggestions),
        len(whole.evictions),
    )


def test_a_closed_queue_does_not_say_whom_it_takes():
    job = a_queued_job("tune", "closed", pod=mine(scheduler=None))
    snapshot = snapshot_after([a_node("gpu", gpus=1), a_queue("closed", namespaces=[OTHER])], [job])

    told = tenants_answer(snapshot, "job/tune")

    assert b"secret" not in msgspec.json.encode(told)
    assert [(each.summary, each.changes) for each in told.suggestions] == [
        ("add mine to the namespaces of JobQueue closed (this takes an administrator)", [])
    ]


@pytest.mark.parametrize("case", WAITERS[:2], ids=lambda case: case.__name__)
def test_the_rest_of_the_answer_is_the_administrators(case):
    waiter = case("mine")
    snapshot = snapshot_after([a_pod("secret-pod", namespace=OTHER, scheduler="other")], *waiter.waves)
    whole = ask(snapshot, waiter.subject, "mine")
    for each in whole.suggestions:
        each.summary += " (this takes an administrator)" * any(
            not change.namespace for change in each.changes
        )
        each.changes = [change for change in each.changes if change.kind != "Node"]

    assert tenants_answer(snapshot, waiter.subject) == whole


def test_work_of_another_namespace_cannot_be_asked_about():
    with pytest.raises(BerthError, match="there is no pod mine/secret-pod"):
        tenants_answer(snapshot_after(*outranked().waves), "pod/secret-pod")


def test_holders_of_devices_moved_pods_and_a_namespace_that_is_gone_are_hidden():
    holders = [
        DeviceHolder("ResourceClaim", OTHER, "secret-claim", "n"),
        DeviceHolder("Pod", "mine", "a", "n"),
    ]
    counts = {"count": 1, "pods": 1, "matching": 2, "free": 0, "most_on_a_node": 0}
    short = DeviceShortage(claim=None, source=None, request="r", device_class="c", holders=holders, **counts)
    past = PastEviction(moment(0), ["a"], "for another", "secret-quota", "secret-gone/pod")
    whole = Explanation(
        kind="Pod", namespace="mine", name="b", source=Source.CORE, devices=[short], evictions=[past]
    )

    whole.moves = [Move(OTHER, "secret-pod", "n1", "n2")]

    told = Privacy("mine", ["mine", OTHER], QuotaTree({})).explanation(whole)

    assert b"secret" not in msgspec.json.encode(told)
    assert "  (hidden) from n1 to n2" in lines_of(told, 0)
    assert "held by ResourceClaim (hidden), pod mine/a" in "\n".join(lines_of(told, 0))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("held by gpu/a.b-0, mine/gpu and Job/gpu/c.", "held by (hidden), mine/gpu and (hidden)."),
        ("work of namespace gpu.", "work of namespace (hidden)."),
        ("0/1 nodes: no nvidia.com/gpu on gpu, or big-gpu/x", None),
    ],
)
def test_only_names_are_taken_out_of_a_text(text, shown):
    assert Privacy("mine", ["mine", "gpu"], QuotaTree({})).text(text) == (shown or text)


def test_a_quotas_fault_names_no_other_namespace():
    quotas = a_quota("own", namespaces=["mine", OTHER]), a_quota("secret-quota", namespaces=[OTHER])
    stored = Objects(each for listed in snapshot_after(quotas).objects.values() for each in listed)
    records = [read_record(ELASTIC_QUOTA, each) for each in stored.all("ElasticQuota")]

    (own,) = own_quotas(records, 0, "mine")

    assert OTHER in arrange(records, 0, "mine")[0].fault
    assert own.fault
    assert b"secret" not in msgspec.json.encode(own)
