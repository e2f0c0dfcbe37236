"""Each finding of `berth doctor`, present and absent, on a real API server with GKE's rule for priorities."""

import json
import re
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
import yaml

import berth.doctor
from berth.admission.webhooks import NAMESPACE
from berth.api import names
from berth.api.crds import crd_manifests
from berth.cli.main import main
from berth.doctor import replicas, versions
from berth.doctor.checks import CHECKS, run_check
from berth.doctor.setup import Setup
from berth.doctor.survey import Survey
from berth.sandbox import admission
from berth.sandbox.binaries import KUBERNETES_VERSIONS
from berth.sandbox.blocking import BlockingClient
from berth.sandbox.nodes import SIMULATED
from berth.sandbox.process import LOOPBACK, free_port
from tests.support.autoscaling import a_pool
from tests.support.chart import CHART, LINUX, kubeconfig_of, pods_of, render
from tests.support.docs import DOCS, transcripts
from tests.support.manifests import a_node, a_pod

LEVEL = "pod-security.kubernetes.io/enforce"
OPTED_IN = LINUX | {"berth.dev/agent": "true"}
RBAC = "rbac.authorization.k8s.io"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
PASSED, SKIPPED = "Passed", "NotApplicable"


class Doctor:
    def __init__(self, kube, capsys):
        self.kube, self._capsys = kube, capsys

    def findings(self, check, *, values=None, client=None, namespace=NAMESPACE, probe="default"):
        client = client or self.kube.call
        setup = None if values is None else msgspec.convert(values, Setup)
        return client(run_check(Survey(client.api, namespace, probe, setup), check)).findings

    def expect(self, check, *codes, saying="", **options):
        """Waits until the check finds just these."""
        found = []

        def holds():
            found[:] = self.findings(check, **options)
            return sorted(each.code for each in found) == sorted(codes) and saying in str(found)

        try:
            self.kube.wait(holds, f"{check} to find {codes} {saying}")
        except BaseException:
            print(found)
            raise
        assert all(each.advice for each in found if each.code not in (PASSED, SKIPPED))
        return found

    def run(self, *args, kubeconfig=None):
        """The command's exit status and output."""
        with pytest.raises(SystemExit) as ended:
            main(["doctor", "--kubeconfig", str(kubeconfig or self.kube.kubeconfig), *map(str, args)])
        return ended.value.code, "".join(self._capsys.readouterr())

    @contextmanager
    def patched(self, path, patch):
        """A merge patch, undone afterwards."""
        before = self.kube.call(self.kube.api.get(path))
        self.kube.call(self.kube.api.patch(path, patch))
        yield
        self.kube.call(self.kube.api.patch(path, undoing(patch, before)))

    @contextmanager
    def deleted(self, path):
        stored = self.kube.call(self.kube.api.get(path))
        self.kube.call(self.kube.api.delete(path))
        yield
        stored["metadata"] = {key: stored["metadata"].get(key) for key in ("name", "labels", "annotations")}
        self.kube.call(self.kube.api.create(path.rpartition("/")[0], stored))


def undoing(patch, before):
    return {
        key: undoing(value, before[key]) if isinstance(value, dict) and key in before else before.get(key)
        for key, value in patch.items()
    }


@pytest.fixture
def doctor(kube, capsys):
    return Doctor(kube, capsys)


def an_object(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def a_binding(kube, role):
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": kube.namespace}
    reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    return an_object(
        f"{RBAC}/v1", "ClusterRoleBinding", f"test-{role}", roleRef=reference, subjects=[subject]
    )


def allow(kube, name, verbs, groups, resources):
    rules = [{"verbs": verbs, "apiGroups": groups, "resources": resources}]
    kube.create(an_object(f"{RBAC}/v1", "ClusterRole", name, rules=rules), a_binding(kube, name))


def annotations(entries):
    return {"metadata": {"annotations": entries}}


def test_before_the_install(kube, doctor, monkeypatch, tmp_path):
    kube.create(a_node("gpu", gpus=2, labels=OPTED_IN))
    command, shown = next(iter(transcripts("doctor.md").items()))
    values = tmp_path / command.split()[-1]
    values.write_text("agent: {runtimeClassName: nvidia}")
    assert doctor.run("-f", values) == (3, shown)
    status, output = doctor.run("-o", "json")
    assert (status, [each["name"] for each in json.loads(output)["checks"]]) == (0, list(CHECKS))

    # No such API server is to be had, so the bounds move instead.
    for bound, moved, code in (
        ("OLDEST", (1, 99), "KubernetesTooOld"),
        ("NEWEST", (1, 2), "KubernetesUntested"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(versions, bound, moved)
            doctor.expect("kubernetes", code)
    with doctor.patched(
        "/api/v1/nodes/gpu/status", {"status": {"nodeInfo": {"kubeletVersion": "v1.29.1-eks"}}}
    ):
        doctor.expect("kubernetes", "KubeletTooOld")
        assert (doctor.run()[0], doctor.run("--strict")[0]) == (0, 3)

    rights_before_the_install(kube, doctor)
    admission_before_the_install(kube, doctor)
    runtimes_and_rivals(kube, doctor)

    doctor.expect("crds", "CRDsMissing", values={"crds": {"install": False}})
    kube.plane.install_crds(crd_manifests())
    doctor.expect("crds", "CRDsNotHelms")
    doctor.expect("crds", PASSED, values={"crds": {"install": False}})

    admission.install(kube.call, free_port(), b"")
    doctor.expect("webhooks", "WebhookUnreachable", saying="if Berth was removed")


def rights_before_the_install(kube, doctor):
    kubeconfig = kubeconfig_of(kube.plane, "default", kube.namespace)
    status, output = doctor.run("-o", "json", kubeconfig=kubeconfig)
    assert status == 4
    assert {each["code"] for check in json.loads(output)["checks"] for each in check["findings"]} == {
        "NoRight"
    }

    with closing(BlockingClient(kubeconfig)) as client:
        allow(kube, "read", ["get", "list"], ["*"], ["*"])
        doctor.expect("installer-rights", "InstallerLacksRights", "NoNamespace", client=client)
        doctor.expect("pod-security", "NoRight", client=client)
        allow(kube, "write", ["create", "patch", "update"], ["*"], ["*"])
        doctor.expect("installer-rights", "InstallerCannotGrant", client=client)
        allow(kube, "grant", ["escalate", "bind"], [RBAC], ["clusterroles"])
        doctor.expect("installer-rights", PASSED, client=client)


def admission_before_the_install(kube, doctor):
    no_quota = {"resourceQuota": {"enabled": False}}
    doctor.expect("critical-priority", "PriorityRefused", "PriorityRefused", values=no_quota)
    classless = {"operator": {"priorityClassName": ""}, "agent": {"enabled": False}}
    doctor.expect("critical-priority", PASSED, values=no_quota | classless)
    doctor.expect("critical-priority", "NoPriorityClass", values={"agent": {"priorityClassName": "typo"}})

    strict = kube.new_namespace(labels={LEVEL: "baseline"})
    doctor.expect("pod-security", "AgentRefused", namespace=strict)
    doctor.expect("pod-security", SKIPPED, namespace=strict, values=classless)
    doctor.expect("pod-security", "DefaultLevelHidden", probe=strict)
    doctor.expect("pod-security", "NotChecked", probe="absent")


def runtimes_and_rivals(kube, doctor):
    named = {"agent": {"runtimeClassName": "nvidia"}}
    doctor.expect("runtime", "NoRuntimeClass", values=named)
    kube.create(an_object("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia"))
    doctor.expect("runtime", "RuntimeClassUnused")
    by_cdi = {"agent": named["agent"] | {"cdiKind": names.GPU}}
    for runtime, code in (
        ("containerd://1.6.20", "NoCDI"),
        ("cri-o://1.31.0", "WrongRuntimeSocket"),
        ("containerd://2.0.0", PASSED),
    ):
        kube.patch("Node", "gpu", {"status": {"nodeInfo": {"containerRuntimeVersion": runtime}}}, "status")
        doctor.expect("runtime", code, values=by_cdi)
    about = {"involvedObject": {"kind": "Node", "name": "gpu"}, "lastTimestamp": "2020-01-01T00:00:00Z"}
    doubt = an_object("v1", "Event", "doubt", reason="DeliveryInDoubt", message="no driver", **about)
    kube.create(doubt, namespace="default")
    doctor.expect("runtime", "DeliveryInDoubt", saying="no driver", values=named)

    def plugin(name, image, node, folder="device-plugins"):
        volume = {"name": "v", "hostPath": {"path": f"/var/lib/kubelet/{folder}"}}
        containers = [{"name": "main", "image": f"example.com/{image}"}]
        return a_pod(name, scheduler=None, node=node, volumes=[volume], containers=containers)

    kube.create(a_node("other", gpus=2), plugin("elsewhere", "nvidia/k8s-device-plugin", "other"))
    kube.create(plugin("rdma", "nvidia/mellanox/k8s-rdma-shared-dev-plugin", "gpu"))
    kube.create(plugin("exporter", "nvidia/k8s/dcgm-exporter", "gpu", "pod-resources"))
    doctor.expect("device-plugins", PASSED)
    kube.create(plugin("stock", "nvidia/k8s-device-plugin", "gpu"))
    [rival] = doctor.expect("device-plugins", "RivalPlugin", saying="stock")
    assert rival.nodes == ("gpu",)


class TestWithADefaultLevel:
    @pytest.fixture
    def gke_flags(self, tmp_path):
        version = "pod-security.admission.config.k8s.io/v1"
        level = {
            "apiVersion": version,
            "kind": "PodSecurityConfiguration",
            "defaults": {"enforce": "restricted"},
        }
        plugins = [{"name": "PodSecurity", "configuration": level}]
        settings = {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": plugins,
        }
        (tmp_path / "admission.json").write_text(json.dumps(settings))
        return [f"--admission-control-config-file={tmp_path / 'admission.json'}"]

    def test_a_namespace_without_the_label_refuses_the_agent(self, kube, doctor):
        doctor.expect("pod-security", "AgentRefused", saying="kubectl create namespace")
        doctor.expect("critical-priority", PASSED, values={"resourceQuota": {"enabled": False}})
        kube.new_namespace(NAMESPACE)
        doctor.expect("pod-security", "AgentRefused", saying="default level")
        kube.patch("Namespace", NAMESPACE, {"metadata": {"labels": {LEVEL: "privileged"}}})
        doctor.expect("pod-security", PASSED)


def test_after_the_install(kube, doctor, monkeypatch, tmp_path):
    pool = a_pool(nodeSelector={"berth.dev/agent": "true"})
    values = {"config": {"autoscaling": {"autoscaler": "Karpenter", "pools": [pool]}}}
    kube.create(a_node("cpu", labels=LINUX))
    kube.new_namespace(NAMESPACE)
    for manifest in render(values).values():
        # A Service's address would lead off this machine, so they go to a closed port on loopback.
        for webhook in manifest.get("webhooks", ()):
            webhook["clientConfig"] = {"url": f"https://{LOOPBACK}:{free_port()}/"}
        kube.apply(manifest)
    doctor.expect("replicas", "ReplicasOnOneNode")
    doctor.expect("leader", "NoLeader")
    doctor.expect("webhooks", "WebhookUnreachable", saying="port 9443")
    doctor.expect("agents", SKIPPED)

    # The chart's pods are simulated, so the operator that leads and admits runs beside them.
    kube.create(a_node("gpu", cards=["16Gi"] * 2, labels=OPTED_IN))
    kube.delete("Pod", pods_of(kube, "berth")[0]["metadata"]["name"], force=True, namespace=NAMESPACE)
    (tmp_path / "config.yaml").write_text(json.dumps(values["config"]))
    kube.operator.start("--config", str(tmp_path / "config.yaml"))
    for check in CHECKS:
        doctor.expect(check, SKIPPED if check in ("installer-rights", "dra-allocators") else PASSED)
    before = stored_objects(kube)
    assert doctor.run("--strict")[0] == 0
    assert stored_objects(kube) == before

    kube.create(a_binding(kube, "berth-reader"))
    with closing(BlockingClient(kubeconfig_of(kube.plane, "default", kube.namespace))) as reader:
        doctor.expect("agents", PASSED, client=reader)
        for check in ("operator-rights", "agent-rights", "answers-rights", "webhooks"):
            doctor.expect(check, "NoRight", client=reader)

    webhooks(kube, doctor)
    cards_and_pools(kube, doctor)
    agents(kube, doctor)
    kube.operator.kill()
    doctor.expect("webhooks", "WebhooksMissing")
    doctor.expect("webhooks", "AdmissionOff", values={"admission": {"enabled": False}})
    lapsed_lease(kube, doctor, monkeypatch)
    release(kube, doctor)


def stored_objects(kube):
    pods = kube.list("Pod", all_namespaces=True)
    return {each["metadata"]["uid"] for each in (*pods, *kube.list("Namespace"))}


def webhooks(kube, doctor):
    doctor.expect("webhooks", "ProbeExempt", probe="kube-system")
    for path in (admission.CONFIGURATION, admission.VALIDATING_CONFIGURATION):
        hooks = kube.call(kube.api.get(path))["webhooks"]
        narrowed = [each | {"objectSelector": {"matchLabels": {"never": "true"}}} for each in hooks]
        with doctor.patched(path, {"webhooks": narrowed}):
            doctor.expect("webhooks", "WebhookBypassed")
        doctor.expect("webhooks", PASSED)
    untrusted = [each | {"clientConfig": {"url": each["clientConfig"]["url"]}} for each in hooks]
    with doctor.patched(path, {"webhooks": untrusted}):
        doctor.expect("webhooks", "WebhookUnreachable", saying="CA bundle")
    with doctor.deleted(f"{ADMISSION}/validatingadmissionpolicybindings/berth-pods"):
        doctor.expect("webhooks", "PoliciesMissing", saying="berth-pods")


def with_inventory(kube, card=None, **fields):
    inventory = json.loads(kube.get("Node", "gpu")["metadata"]["annotations"][names.INVENTORY])
    inventory["gpus"][0] |= card or {}
    return annotations({names.INVENTORY: json.dumps(inventory | fields)})


def cards_and_pools(kube, doctor):
    for patch, check, code, saying in (
        (with_inventory(kube, {"healthy": False, "fault": "XID 79"}), "cards", "CardFailed", "XID 79"),
        (annotations({names.DISABLED_GPUS: "1"}), "cards", "CardDisabled", "GPU-gpu-1"),
        (annotations({names.DISABLED_GPUS: "7"}), "cards", "UnknownCardDisabled", "'7'"),
        (with_inventory(kube, {"memoryMiB": 15000}), "autoscaling", "PoolDiffers", "15000Mi"),
        (with_inventory(kube, {"model": "T4"}), "autoscaling", "PoolDiffers", "T4"),
    ):
        with doctor.patched("/api/v1/nodes/gpu", patch):
            doctor.expect(check, code, saying=saying)


def agents(kube, doctor):
    node, blind = "/api/v1/nodes/gpu", with_inventory(kube, gpus=[])
    blind["metadata"]["labels"] = {"nvidia.com/gpu.present": "true"}
    pod = kube.path("Pod", pods_of(kube, "berth-agent")[0]["metadata"]["name"], NAMESPACE)
    # With no kubelet, the statuses stay as they are written.
    with doctor.patched(node, {"metadata": {"labels": {SIMULATED: None}}}):
        not_ready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        for path, patch, code in (
            (node, with_inventory(kube, notServing="NVML can't load"), "AgentNotServing"),
            (node, annotations({names.INVENTORY: None}), "NoInventory"),
            (node, annotations({names.INVENTORY: "{"}), "InvalidNode"),
            (node, blind, "AgentSeesNoCards"),
            (f"{node}/status", {"status": {"allocatable": {names.GPU: "0"}}}, "CardsNotRegistered"),
            (f"{pod}/status", not_ready, "AgentNotReady"),
        ):
            with doctor.patched(path, patch):
                doctor.expect("agents", code)
            doctor.expect("agents", PASSED)

    down = a_node("down", labels=OPTED_IN)
    del down["metadata"]["labels"][SIMULATED]
    down["status"] |= not_ready["status"]
    kube.create(down, a_node("left", cards=["16Gi"]))
    doctor.expect("agents", "NodeNotReady", "StaleInventory")
    for name in ("down", "left"):
        kube.delete("Node", name)

    kube.patch("Namespace", NAMESPACE, {"metadata": {"labels": {LEVEL: "restricted"}}})
    doctor.expect("pod-security", "AgentRefused")
    kube.create(*(a_node(name, labels=OPTED_IN) for name in ("new-1", "new-2")))
    [missing] = doctor.expect("agents", "AgentMissing", saying="violates PodSecurity")
    assert missing.nodes == ("new-1", "new-2")


def lapsed_lease(kube, doctor, monkeypatch):
    def renew(at):
        when = datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return kube.api.patch(path, {"spec": {"renewTime": when}})

    path = kube.path("Lease", "berth", NAMESPACE)
    monkeypatch.setattr(replicas, "_RENEWAL_SECONDS", 0.1)
    kube.call(renew(time.time() - 600))
    doctor.expect("leader", "LeaseLapsed")

    # The leader's clock is ten minutes behind, and it renews while the doctor waits.
    survey = Survey(kube.api, NAMESPACE, "default", None)
    kube.call(survey.lease())
    kube.call(renew(time.time() - 599))
    assert kube.call(run_check(survey, "leader")).status == "ok"

    kube.patch("Node", "gpu", annotations({names.KEPT_BY: "karpenter.sh/do-not-disrupt"}))
    kube.call(kube.api.patch(path, annotations({names.SETTINGS: "{}"})))
    doctor.expect("autoscaling", "MarkLeft")


def release(kube, doctor):
    for check, role, code in (
        ("operator-rights", "berth", "OperatorLacksRights"),
        ("agent-rights", "berth-agent", "AgentLacksRights"),
    ):
        with doctor.deleted(f"/apis/{RBAC}/v1/clusterrolebindings/{role}"):
            doctor.expect(check, code, saying="get nodes")
    for binding, right in (("berth-answers", "list inquiries"), ("berth-answers-reader", "list nodes")):
        with doctor.deleted(f"/apis/{RBAC}/v1/clusterrolebindings/{binding}"):
            doctor.expect("answers-rights", "AnswersLacksRights", saying=right)
    kube.patch("Deployment", "berth-answers", {"spec": {"replicas": 0}}, namespace=NAMESPACE)
    doctor.expect("answers", "AnswersNotReady", saying="it has no pod")

    kube.call(kube.api.delete(f"/api/v1/namespaces/{NAMESPACE}/resourcequotas"))
    doctor.expect("critical-priority", "PriorityRefused", "PriorityRefused")
    deployment = kube.path("Deployment", "berth", NAMESPACE)
    with doctor.patched(deployment, {"metadata": {"labels": {"app.kubernetes.io/version": "0.0.1"}}}):
        doctor.expect("version-skew", "CommandDiffers")
    kube.patch("Deployment", "berth", {"spec": {"replicas": 1}}, namespace=NAMESPACE)
    doctor.expect("replicas", "TooFewReplicas")
    newer = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "berth:new"}]
    kube.patch("Deployment", "berth", newer, namespace=NAMESPACE)
    doctor.expect("version-skew", "ImagesDiffer", "RolloutUnfinished", saying="berth-answers to")
    kube.delete("Deployment", "berth-answers", namespace=NAMESPACE)
    doctor.expect("answers", SKIPPED, saying="turned off")
    kube.patch("Deployment", "berth", {"spec": {"replicas": 2}}, namespace=NAMESPACE)
    doctor.expect("replicas", "ReplicasNotReady", saying="insufficient quota")

    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/paused"
    kube.patch("CustomResourceDefinition", "jobqueues.berth.dev", [{"op": "remove", "path": field}])
    doctor.expect("crds", "CRDOutdated", saying="spec.paused")
    kube.patch(
        "CustomResourceDefinition", "jobqueues.berth.dev", {"metadata": {"finalizers": ["example.com/hold"]}}
    )
    for name in ("jobqueues.berth.dev", "podgroups.berth.dev"):
        kube.delete("CustomResourceDefinition", name)
    doctor.expect("crds", "CRDNotServed", "CRDsMissing")


def test_the_defaults_are_the_charts():
    assert msgspec.convert(yaml.safe_load((CHART / "values.yaml").read_text()), Setup) == Setup()
    tested = [versions.minor_version(each) for each in KUBERNETES_VERSIONS]
    assert (min(tested), max(tested)) == (versions.OLDEST, versions.NEWEST)


def test_each_finding_is_tested_and_in_the_manual():
    source = "".join(each.read_text() for each in Path(berth.doctor.__file__).parent.glob("*.py"))
    codes = set(re.findall(r'(?:failed|warning|unknown)\)?\(\s*"(\w+)"', source))
    tests, manual = Path(__file__).read_text(), (DOCS / "doctor.md").read_text()

    assert len(codes) > len(CHECKS)
    assert [code for code in codes if f'"{code}"' not in tests or f"`{code}`" not in manual] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("agent: {enabled: 3}", "$.agent.enabled"),
        ("a: [", "values.yaml:"),
        ("- a", "array"),
        ("config: {autoscaling: {pools: [{name: t4}]}}", "autoscaling.pools[0].nodeSelector: is required"),
    ],
)
def test_bad_values_are_refused_by_name(tmp_path, capsys, text, cause):
    (tmp_path / "values.yaml").write_text(text)
    with pytest.raises(SystemExit, match="1"):
        main(["doctor", "-f", str(tmp_path / "values.yaml")])

    assert cause in capsys.readouterr().err
