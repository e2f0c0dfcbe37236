"""`berth ui` in a real Chromium. Markup that took effect would be an error in its log, or an element."""

import os
import shlex
import subprocess
import sys

import pytest
import yaml
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from berth.api import names
from berth.api.inventory import Card, Inventory
from tests.support import dra
from tests.support.browser import MISSING, chromium, has_chromium, served
from tests.support.docs import blocks
from tests.support.manifests import a_deployment, a_job, a_node, a_pod, a_queue, a_quota
from tests.support.showcase import save
from tests.support.waiting import wait_for
from tests.support.why import snapshot_after

MARKUP = '</script><img src=x onerror="alert(1)"><!--'
ZONE = "topology.kubernetes.io/zone"


@pytest.fixture(scope="module")
def browser():
    if not has_chromium():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(MISSING)
    with chromium() as page:
        yield page


@pytest.fixture(scope="module")
def address(browser, sandbox):
    with served("--kubeconfig", sandbox.plane.kubeconfig) as printed:
        yield printed


@pytest.fixture
def page(browser):
    yield browser
    planted = browser.run("return document.images.length")
    # It would go on reading the cluster.
    browser.open("about:blank")
    assert (planted, browser.errors()) == (0, [])


def queued(name, gpus, runtime=None, **marks):
    terms = {names.EXPECTED_RUNTIME: runtime} if runtime else {}
    return a_job(name, a_pod(name, gpus=gpus), labels={names.QUEUE: "main"}, annotations=terms | marks)


def test_the_cluster_is_followed_from_empty_and_leads_to_a_pod(page, address, kube):
    page.open(address.partition("#")[0])
    page.shows("Open the address that berth ui printed")
    page.open(address)
    page.shows("The cluster has no nodes")
    assert "token" not in page.driver.current_url

    broken = Inventory(1, (Card(0, "GPU-0", "T4", 16384, healthy=False, fault=MARKUP),))
    kube.create(
        a_node("n1", cards=["16Gi"] * 2, labels={ZONE: "east"}),
        a_node("n2", cards=["16Gi"], model="T4", annotations={names.INVENTORY: broken.to_json()}),
        a_quota("vision", namespaces=[kube.namespace]),
        a_pod("half", gpu_memory="8Gi", annotations={"berth.dev/note": MARKUP}),
    )
    page.shows("VI", ".node")
    assert (page.texts("#freshness"), len(page.texts(".node .failed"))) == (["Live"], 1)
    page.click(".node", "n2")
    page.shows(MARKUP, ".details")

    Select(page.find("[name=group]")).select_by_value("zone")
    assert [each.split("1")[0] for each in page.texts(".group")] == ["east", "No zone"]
    page.press(Keys.ESCAPE, "/", "half")
    assert page.texts(".node b") == ["n1"]
    page.driver.refresh()
    page.shows("1 of 2 nodes")
    # Past the two menus and the team, to the node; then past Close, to the pod.
    page.press("/", *[Keys.TAB] * 4, Keys.ENTER, Keys.TAB, Keys.TAB, Keys.ENTER)

    page.shows("half runs on n1", ".why")
    page.shows(MARKUP, ".terms")
    kube.delete("Pod", "half", force=True)
    page.shows("no record that Berth evicted it", ".why")
    assert page.texts("h1") == ["half"]


def test_queues_quotas_why_plans_and_a_new_job(page, address, kube):
    here = f"namespace={kube.namespace}"
    quota = a_quota("vision", namespaces=[kube.namespace], min={names.GPU: "1"}, max={names.GPU: "8"})
    kube.create(a_node("n1", cards=["16Gi"] * 4), a_queue("main"), a_queue("other"), quota)
    page.open(address)
    page.go("queues")
    for job, word in (
        (queued("long", 2, "2h"), "Running"),
        (queued("large", 4, "1h"), "Reserved"),
        (queued("short", 1, "30m"), "Backfilled"),
        (queued("open", 3), "Should start in"),
    ):
        kube.create(job)
        name = job["metadata"]["name"]
        page.wait(lambda: any(name in each and word in each for each in page.texts(".span")), word)  # noqa: B023
    assert len(page.texts(".span .bar.open")) == 1

    page.click(".span a", "short")
    page.shows("Released Backfilled", ".history")
    page.shows("n1", "tbody tr")

    page.go("quotas")
    page.wait(lambda: page.texts("td.number")[:5] == ["1", "8", "3", "2", "7"], "the quota's figures")

    page.go("what-if?drain=n1")
    assert f"{kube.namespace}/long" in page.shows("Would be evicted", ".outcome")
    page.go(f"what-if?{here}")
    page.paste("textarea", yaml.safe_dump_all([a_pod("small", cpu=1), a_pod(MARKUP, cpu=1)]))
    page.click("button", "Show the plan")
    page.shows("1 pod on n1", ".outcome")
    page.shows(MARKUP, ".outcome")
    page.run("document.querySelector('textarea').value = 'a'.repeat(2 ** 20 + 1)")
    page.click("button", "Show the plan")
    page.shows("over the limit of 1 MiB")

    page.go(f"new-job?{here}&command=echo+'a+$(b)'")
    for menu, value in {"scheduler": "berth", "queue": "other", "gpu-model": "V100", "size": "8"}.items():
        Select(page.find(f"[name={menu}]")).select_by_value(value)
    command = page.shows("--gpus 8", "pre")
    page.shows("Would wait", ".outcome")
    assert [each["metadata"]["name"] for each in kube.list("Job")] == ["large", "long", "open", "short"]
    subprocess.run(f"{sys.executable} -m {command.replace(' -- ', ' --no-wait -- ')}", shell=True, check=True)
    container = kube.get("Job", "train")["spec"]["template"]["spec"]["containers"][0]
    assert (container["command"], container["resources"]["limits"]) == (["echo", "a $(b)"], {names.GPU: "8"})

    kube.create(
        a_pod("picky", cpu=1, nodeSelector={ZONE: "west"}), a_node("n2", cordoned=True, labels={ZONE: "west"})
    )
    page.go(f"workloads?{here}")
    page.shows("should start in 1h5", ".detail")
    page.click("td a", "picky")
    kube.kubectl(*shlex.split(page.shows("kubectl patch node n2", ".why pre"))[1:])
    page.shows("picky runs on n2", ".why")


def test_an_address_keeps_its_meaning(page, address, bare_kube):
    bare_kube.create(a_node("n1", gpus=1), queued("taken", 1))
    form = f"new-job?namespace={bare_kube.namespace}&name=taken&queue=gone&gpu-model=H100&size=3"
    bookmark, token = f"{address.partition('#')[0]}#/{form}", address.partition("=")[2]

    def open_locked():
        page.run("localStorage.clear()")
        page.open(bookmark)
        page.shows("This page is locked")

    page.open(address)
    open_locked()
    page.driver.get(address)
    page.shows("--queue gone --workers 1 --gpus 3 --gpu-model H100", "pre")
    open_locked()
    page.run("const tab = open(); tab.localStorage.setItem('token', arguments[0]); tab.close()", token)
    page.shows("Job taken exists already")

    page.go("what-if")
    page.paste("textarea", "a: [")
    page.click("button", "Show the plan")
    page.shows("is not valid YAML")
    assert not page.texts(".stat")
    page.paste("[name=drain]", "n1")
    page.click("button", "Show the plan")
    page.go("quotas")
    page.driver.back()
    assert page.find("textarea").get_attribute("value") == "a: ["


def test_a_live_workload_keeps_the_readers_place_and_its_why_follows(page, address, kube):
    kube.create(a_node("n1", gpus=2), a_deployment("web", 3, a_pod("web", gpus=1)))
    phases = ["Pending", "Running", "Running"]
    wait_for(lambda: sorted(each["status"]["phase"] for each in kube.list("Pod")) == phases, "two to run")
    page.open(address)
    page.go(f"workload?namespace={kube.namespace}&kind=Deployment&name=web")
    page.wait(lambda: len(page.texts("td a[href*=cluster]")) == 2, "two pods on n1")
    page.shows("1 pod waiting and 2 running", ".why")
    asked = "return performance.getEntriesByType('resource').filter(e => e.name.includes('/why?')).length"
    before = page.run(asked)
    links = "const links = [...document.querySelectorAll('td a[href*=cluster]')];"
    page.run(f"{links} links[1].focus()")

    kube.create(a_node("n2", gpus=1))

    page.shows("n2", "tbody")
    # Well before it would be asked anyway.
    wait_for(lambda: page.run(asked) > before, "why to be asked again", timeout=10)
    page.shows("3 pods running", ".why")
    assert page.run(f"{links} return links.filter(e => e.text === 'n1').indexOf(document.activeElement)") == 1

    page.resize(400, 800)
    try:
        page.go(f"workloads?namespace={kube.namespace}")
        overflow = "const e = document.querySelector('.top'); return e.scrollWidth - e.clientWidth"
        assert page.run(overflow) == 0
        page.shows("3 running", ".detail")
        page.run("document.querySelector('.list').scrollLeft = 100")
        page.run("getSelection().selectAllChildren(document.querySelector('.detail'))")
        kube.create(a_pod("late", cpu=1))
        read = page.run(asked.replace("why", "workloads"))
        page.wait(lambda: page.run(asked.replace("why", "workloads")) > read, "another reading")
        assert page.run("return getSelection().toString().trim()") == "3 running"
        page.run("getSelection().removeAllRanges()")
        page.shows("late", "tbody")
        assert page.run("return document.querySelector('.list').scrollLeft") == 100
    finally:
        page.resize(1440, 900)


def test_what_is_missing_or_takes_a_claim_is_said(page, tmp_path):
    snapshot = snapshot_after([*dra.nvidia_classes(), a_node("n"), dra.partitionable_slice("n", cards=2)])
    with served("--snapshot", save(snapshot, tmp_path / "saved.json")) as saved:
        page.open(saved)
        page.go("cluster?node=gone")
        page.shows("There is no node gone")
        page.shows("DRA offers 2 of 2, which may take a claim", ".models")
        page.go("new-job?namespace=nowhere")
        page.shows("(2 of 2 free; DRA, may take a claim)", "option")
        page.shows("namespace nowhere doesn't exist", ".outcome")
        assert not page.texts(".stat")


def test_a_snapshot_and_its_export_keep_names_as_text(page, bare_kube, tmp_path):
    kube = bare_kube
    kube.create(a_node("n1", gpus=2), a_queue("main"), a_pod("marked", gpus=1, node="n1"))
    save, export = (shlex.split(line, comments=True) for line in blocks("ui.md", "sh")[1].splitlines())
    saved, exported = tmp_path / save[-1], tmp_path / export[-1]
    kube.berth(*save[1:-1], saved)
    saved.write_text(saved.read_text().replace('"marked"', '"' + MARKUP.replace('"', r"\"") + '"'))

    subprocess.run([sys.executable, "-m", *export], cwd=tmp_path, check=True)

    page.open(exported.as_uri())
    page.click(".node", "n1")
    page.shows(f"{kube.namespace}/{MARKUP}", ".details")
    assert page.texts("#tabs a") == ["Cluster", "Queues", "Quotas"]
    page.shows("As of", "#freshness")
    page.click("#tabs a", "Queues")
    page.shows("No job runs or waits here")
    page.click("#tabs a", "Quotas")
    page.shows("There is no ElasticQuota")
    assert page.run("return performance.getEntriesByType('resource').length") == 0
    for scheme, colour in (("dark", "rgb(15, 19, 25)"), ("light", "rgb(244, 246, 249)")):
        page.prefer(scheme)
        assert page.run("return getComputedStyle(document.documentElement).backgroundColor") == colour


def test_a_tenant_sees_its_own_work_and_the_sums(page, kube, tenant):
    other = kube.new_namespace("rivals")
    kube.create(
        a_node("n1", cards=["16Gi"] * 2), a_queue("main"), a_quota("mine", namespaces=[kube.namespace])
    )
    kube.create(a_quota("theirs", namespaces=[other]), a_pod("secret", gpus=2, namespace=other))
    kube.wait_bound("secret", other)
    tenant.create(queued("wanting", 1))

    with served("--kubeconfig", tenant.kubeconfig) as own:
        page.open(own)
        for view, words in {
            "cluster": "0 of 2",
            "queues": "wanting",
            "quotas": "mine",
            "workloads": "wanting",
            "workload?kind=Job&name=wanting": "(hidden)",
            "workloads?namespace=rivals": "You may not see this",
            "what-if?drain=n1": "berth-reader",
            "new-job?queue=main": f"--namespace {kube.namespace} --image example.com/train:1 --queue main",
        }.items():
            page.go(view)
            text = page.shows(words)
            assert "secret" not in text and "theirs" not in text


def test_a_lost_cluster_is_announced_and_what_was_known_stays(page, address, bare_kube):
    kube = bare_kube
    kube.operator.ensure_default()
    kube.operator.stop()
    kube.create(a_node("n1", gpus=1))
    page.open(address)
    page.shows("n1", ".node")
    page.shows("The operator last ran at", ".note")

    kube.plane.api_server.kill()
    assert "as it was at" in page.shows("Cannot reach the API server", "#banner")
    assert (page.texts("#freshness"), page.texts(".node b")) == (["Out of reach"], ["n1"])

    kube.plane.start_api_server()
    page.shows("Live", "#freshness")
    assert not page.find("#banner").is_displayed()
