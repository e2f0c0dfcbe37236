"""The reports with a tenant's token: `edit` in one namespace. `berth answer` has the chart's rights."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from berth.api import names
from berth.api.kinds.inquiry import INQUIRY, NAMES, InquirySpec
from berth.cli.main import main
from berth.cluster import inquiries
from berth.cluster.client import ApiError
from berth.cluster.inquiries import Unanswered, ask
from tests.support.jobs import a_queued_job
from tests.support.live import wait_event, wait_status
from tests.support.manifests import a_node, a_pod, a_queue, a_quota

DOCS = Path(__file__).resolve().parents[2] / "docs" / "tenants.md"


@pytest.fixture
def berth(tenant, capsys):
    """The command's status, output and notes. In this process, which saves a second each time."""

    def run(*words):
        with pytest.raises(SystemExit) as ended:
            main([*words, "--kubeconfig", str(tenant.kubeconfig)])
        return ended.value.code, *capsys.readouterr()

    return run


def a_job(name, queue, namespace, gpus):
    return a_queued_job(name, queue, pod=a_pod("", namespace=namespace, gpus=gpus, scheduler=None))


def an_inquiry(name, /, **spec):
    return {"apiVersion": names.API_VERSION, "kind": "Inquiry", "metadata": {"name": name}, "spec": spec}


def all_that_it_can_read(tenant):
    review = {"spec": {"namespace": tenant.namespace}}
    rights = tenant.call(tenant.api.create("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", review))
    found = {}
    for rule in (each for each in rights["status"]["resourceRules"] if "list" in each["verbs"]):
        for group, plural in ((group, plural) for group in rule["apiGroups"] for plural in rule["resources"]):
            root = f"/apis/{names.API_VERSION}" if group == names.GROUP else f"/apis/{group}/v1"
            path = f"{root if group else '/api/v1'}/namespaces/{tenant.namespace}/{plural}"
            try:
                found[plural] = tenant.call(tenant.api.list(path))
            except ApiError as error:
                if error.status not in (403, 404, 405):
                    raise
    return found


def test_a_tenant_sees_its_standing_and_no_name_from_elsewhere(kube, tenant, berth):
    own, other = kube.namespace, kube.new_namespace("hush-team")
    kube.create(
        a_node("gpu-1", cards=["40Gi"] * 4, model="A100"),
        a_node("gpu-2", cards=["16Gi"], model="T4"),
        a_quota("lab", min={names.GPU: 4}),
        a_quota("vision", parent="lab", namespaces=[own, "hush-sibling"], min={names.GPU: 1}),
        a_quota("hush-quota", parent="lab", namespaces=[other], min={names.GPU: 3}),
        a_queue("research", namespaces=[own, other]),
        a_queue("hush-queue", namespaces=[other]),
    )
    assert berth("queue")[1].startswith("research: 0 waiting, 0 running")
    a100 = {names.GPU_MODELS: "A100"}
    tenant.create(a_pod("train", gpus=2, annotations=a100))
    kube.create(a_pod("hush-pod", namespace=other, gpus=2, annotations=a100))
    kube.wait_phase("train")
    kube.wait_phase("hush-pod", namespace=other)
    kube.create(a_job("hush-job", "research", other, 4))
    tenant.create(a_job("tune", "research", own, 2), a_job("stray", "closed", own, 1))
    wait_status(kube, "JobQueue", "research", pending=2)
    wait_status(kube, "ElasticQuota", "vision", borrowed={names.GPU: "1"})

    commands = ("top", "quota", "queue", "why job/tune", "why pod/train")
    told = {each: berth(*each.split()) for each in commands}
    as_json = {each: berth(*each.split(), "-o", "json")[1] for each in commands}

    assert {status for status, _, _ in told.values()} == {0}
    assert told["top"][1] == re.search(r"\$ berth top\n(.*?)\$", DOCS.read_text(), re.DOTALL)[1]
    assert told["quota"][1].endswith(re.search(r"^vision is .*\n", DOCS.read_text(), re.MULTILINE)[0])
    assert [each["name"] for each in json.loads(as_json["quota"])["quotas"][0]["children"]] == ["vision"]
    research, closed = json.loads(as_json["queue"])["queues"]
    assert (research["waiting"], [each["job"] for each in research["jobs"]]) == (2, ["Job/tune"])
    assert closed["fault"] == f"it doesn't exist, or takes no jobs from {own}"
    assert "Any one of these would start it" in told["why job/tune"][1]
    assert json.loads(as_json["why pod/train"])["holdings"][0]["borrowing"]
    assert tenant.call(tenant.api.list(INQUIRY.path(own))) == []

    kube.create(a_pod("hush-reclaimer", namespace=other, gpus=1, annotations=a100))
    wait_event(kube, "train", "Preempted")
    tenant.create(an_inquiry(NAMES[0], topic="Why", name="train"))
    kube.wait(lambda: "answer" in tenant.get("Inquiry", NAMES[0]).get("status", {}), "the answer")
    readable = all_that_it_can_read(tenant)

    assert all(readable[each] for each in ("events", "podgroups", "jobs", "inquiries"))
    assert "Evicted" in readable["inquiries"][0]["status"]["answer"]
    assert "hush" not in json.dumps([told, as_json, readable])


def test_what_a_tenant_cannot_have_is_said_plainly(kube, tenant, berth):
    for words, said in [
        ("plan --drain gpu-1", "berth-reader may. Ask an administrator for that role, or for a file"),
        ("top --idle", "the ClusterRole berth-reader"),
        ("quota -n default", "you may not create Inquiries in default"),
        ("queue research", f"no JobQueue 'research' takes jobs from {kube.namespace}"),
        ("why pod/absent", "there is no pod"),
    ]:
        status, _, error = berth(*words.split())
        assert (status, said in error) == (1, True), error
    assert berth("quota")[1] == f"No ElasticQuota lists {kube.namespace}\n"


def test_a_namespace_holds_few_inquiries_and_abandoned_ones_make_way(kube, tenant, monkeypatch):
    def question():
        return ask(tenant.api, kube.namespace, InquirySpec(topic="Queues"), list)

    async def at_once():
        return await asyncio.gather(*(question() for _ in NAMES))

    assert [each.report for each in tenant.call(at_once())] == [[]] * len(NAMES)
    with pytest.raises(ApiError, match="must be one of inquiry-0 to inquiry-15"):
        tenant.create(an_inquiry("inquiry-16", topic="Queues"))
    tenant.create(*(an_inquiry(name, topic="Why", kind="Nothing") for name in NAMES))
    with pytest.raises(Unanswered, match="has 16 open Inquiries"):
        tenant.call(question())
    monkeypatch.setattr(inquiries, "_ABANDONED_SECONDS", -1)
    assert tenant.call(question()).report == []


def test_a_tenant_is_told_when_berth_is_down(kube, tenant, berth, sandbox, monkeypatch):
    kube.create(a_queue("research"), a_pod("train", gpus=1))
    message = kube.wait_pending("train")["message"]
    kube.operator.stop()
    assert "the operator last ran at" in berth("queue")[2]

    assert sandbox.answers.stop() == 0
    monkeypatch.setattr(inquiries, "SILENCE_SECONDS", 0.1)
    why = berth("why", "train")[1]

    assert message in why
    assert "whether berth-answers runs" in why
    assert "which queues exist is unknown" in berth("queue")[1]
    assert berth("top")[0] == 1
