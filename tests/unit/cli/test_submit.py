"""`berth submit --dry-run`: what each container would get, and what a wrong command line is told."""

import asyncio
import json
import re
import shlex
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from berth.api import names
from berth.cli.main import build_app
from berth.cli.submit import _create
from berth.cluster.client import ApiError
from berth.errors import BerthError

SHOW = [sys.executable, "-ISc", "import json, os, sys; print(json.dumps([dict(os.environ), sys.argv[1:]]))"]


def invoke(line, *command):
    nowhere = ["--dry-run", "--kubeconfig", "/nonexistent"]
    words = ["submit", "--image", "example.com/train:1", *nowhere, *shlex.split(line), "--", *command]
    return CliRunner().invoke(build_app("submit"), words, env={"COLUMNS": "400"})


def printed(line, *command):
    result = invoke(line, *command)
    assert result.exit_code == 0, result.output
    return {each["kind"]: each for each in yaml.safe_load_all(result.stdout)}


def container_of(job):
    [container] = job["spec"]["template"]["spec"]["containers"]
    return container


def expand(text, env):
    """The kubelet's rule: $$ is $, and a reference to what isn't defined yet stays as it is."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else env.get(m[1], m[0]), text)


def run_pod(job, index):
    """Runs the container's command here. Returns the environment and arguments that SHOW sees."""
    fields = {"metadata.annotations['batch.kubernetes.io/job-completion-index']": str(index)}
    container, env = container_of(job), {}
    for each in container["env"]:
        source = each.get("valueFrom")
        env[each["name"]] = fields[source["fieldRef"]["fieldPath"]] if source else expand(each["value"], env)
    command = [expand(word, env) for word in container["command"]]
    return json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)


def test_torchrun_gets_its_options_from_the_environment():
    env, _ = run_pod(printed("llama --workers 4 --gpus 2", *SHOW)["Job"], 3)

    assert {name: value for name, value in env.items() if name.startswith("PET_")} == {
        "PET_NNODES": "4",
        "PET_NPROC_PER_NODE": "2",
        "PET_NODE_RANK": "3",
        "PET_MASTER_ADDR": "llama-0.llama",
        "PET_MASTER_PORT": "29500",
    }
    assert "RANK" not in env


def test_a_script_with_one_process_a_pod_needs_no_launcher():
    env, _ = run_pod(printed("llama --workers 4 --gpus 1 -e MASTER_PORT=1234", *SHOW)["Job"], 2)

    wanted = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    assert [env[name] for name in wanted] == ["2", "4", "llama-0.llama", "1234"]


@pytest.mark.parametrize(
    ("flags", "tasks", "deciding"),
    [
        ("--workers 2", ["worker:0", "worker:1"], None),
        ("--workers 2 --ps 2", ["worker:0", "worker:1", "ps:0", "ps:1"], "0-1"),
        ("--ps 1", ["worker:0", "ps:0"], "0"),
        ("--workers 2 --ps 1 --chief", ["chief:0", "worker:0", "worker:1", "ps:0"], "0"),
    ],
)
def test_each_pod_has_its_own_tf_config(flags, tasks, deciding):
    job = printed(f"tf --framework tensorflow {flags}", *SHOW)["Job"]

    configs = [json.loads(run_pod(job, index)[0]["TF_CONFIG"]) for index in range(job["spec"]["completions"])]

    assert ["{type}:{index:d}".format(**each["task"]) for each in configs] == tasks
    for index, config in enumerate(configs):
        assert config["cluster"] == configs[0]["cluster"]
        assert config["cluster"][config["task"]["type"]][config["task"]["index"]] == f"tf-{index}.tf:2222"
    assert sum(map(len, configs[0]["cluster"].values())) == len(tasks)
    assert job["spec"].get("successPolicy") == (deciding and {"rules": [{"succeededIndexes": deciding}]})


@pytest.mark.parametrize("flags", ["--count 5", "--framework tensorflow --ps 1"])
def test_arguments_and_variables_arrive_as_typed(flags):
    words = ["two words", "", "$HOME", "$$", "'\"`", "--gpus", "$(date)"]
    variables = "-e 'KEY=a$$b=c' -e 'OUT=/runs/$(JOB_COMPLETION_INDEX)'"
    job = printed(f"run {flags} {variables}", *SHOW, *words, "$(JOB_COMPLETION_INDEX)")["Job"]

    env, arguments = run_pod(job, 1)

    assert (env["KEY"], env["OUT"], arguments) == ("a$$b=c", "/runs/1", [*words, "1"])


def test_the_cost_of_a_parameter_server_is_said():
    assert "takes a worker's GPUs" in invoke("tf --framework tensorflow --ps 1 --gpus 1", "true").stderr


def test_a_share_is_of_each_card():
    job = printed("a --gpus 2 --gpu-memory 1.5Gi --gpu-percent 30 --gpu-model 'A100, H100'")["Job"]

    limits = container_of(job)["resources"]["limits"]
    assert limits == {names.GPU_MEMORY: "3Gi", names.GPU_PERCENT: 60, names.GPU_SHARE: 1}
    annotations = job["spec"]["template"]["metadata"]["annotations"]
    assert (annotations[names.GPU_COUNT], annotations[names.GPU_MODELS]) == ("2", "A100,H100")


def test_volumes():
    job = printed("a -v data:/in:ro -v data:/out/ -v secret/keys:/keys --shm-size 2Gi")["Job"]

    sources = {each.pop("name"): each for each in job["spec"]["template"]["spec"]["volumes"]}
    mounts = {
        m["mountPath"]: (sources[m["name"]], "readOnly" in m) for m in container_of(job)["volumeMounts"]
    }
    assert len(sources) == 3
    assert mounts == {
        "/dev/shm": ({"emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}}, False),
        "/in": ({"persistentVolumeClaim": {"claimName": "data"}}, True),
        "/out": ({"persistentVolumeClaim": {"claimName": "data"}}, False),
        "/keys": ({"secret": {"secretName": "keys"}}, False),
    }


@pytest.mark.parametrize(
    ("line", "flag", "cause"),
    [
        ("My_Job", "NAME", "lower-case"),
        ("7b", "NAME", "start with a letter"),
        ("a" * 61 + " --workers 11", "NAME", "over 63"),
        ("a --image ''", "--image", "image's name"),
        ("a --workers 0", "--workers", "1"),
        ("a --queue ''", "--queue", "lower-case"),
        ("a -n A/B", "--namespace", "lower-case"),
        ("a --priority-class High", "--priority-class", "lower-case"),
        ("a --runtime 90", "--runtime", "such as 45m"),
        ("a --cpu -1", "--cpu", "not negative"),
        ("a --memory 16GB", "--memory", "such as"),
        ("a --memory 16", "--memory", "give a unit"),
        ("a --no-shm --shm-size 2Gi", "--shm-size", "with --no-shm"),
        ("a --memory 1Gi --shm-size 2Gi", "--shm-size", "part of --memory"),
        ("a --gpu-memory 8192", "--gpu-memory", "give a unit"),
        ("a --gpu-percent 101", "--gpu-percent", "100"),
        ("a --gpu-model A100", "--gpu-model", "needs --gpus"),
        ("a --gpus 1 --gpu-model 'A100|H100'", "--gpu-model", "one GPU model"),
        ("a -e DEBUG", "--env", "NAME=VALUE"),
        ("a -e JOB_COMPLETION_INDEX=1", "--env", "differs by pod"),
        ("a -v data", "--volume", "CLAIM:/PATH"),
        ("a -v /home/me:/data", "--volume", "CLAIM:/PATH"),
        ("a -v x:/data -v y:/data/", "--volume", "mounted at /data"),
        ("a --ps 1", "--ps", "needs --framework tensorflow"),
        ("a --chief --framework tensorflow", "--chief", "needs a command"),
        ("a --ps 1 --framework tensorflow --count 2", "--ps", "--count"),
        ("a --framework tensorflow --workers 9000", "--workers", "128 KiB"),
        ("a --count 9 --workers 2", "--workers", "--parallel"),
        ("a --parallel 2", "--parallel", "needs --count"),
    ],
)
def test_a_wrong_command_line_names_the_flag(line, flag, cause):
    result = invoke(line)

    assert (result.exit_code, result.stdout) == (2, "")
    assert re.search(f"Invalid value for '?{flag}.*{re.escape(cause)}", result.stderr), result.stderr


@pytest.mark.parametrize(
    ("line", "on_loss"), [("--workers 2", "RestartAll"), ("--workers 1", None), ("--count 5", None)]
)
def test_ranks_restart_together_and_every_pod_gives_up_on_a_lost_node(line, on_loss):
    plain, queued = printed(f"job {line}"), printed(f"job {line} --queue q")["Job"]

    assert plain["PodGroup"]["spec"].get("onMemberLoss") == on_loss
    assert queued["metadata"].get("annotations", {}).get(names.ON_MEMBER_LOSS) == on_loss
    for job in (plain["Job"], queued):
        assert job["spec"]["template"]["metadata"]["annotations"][names.GIVE_UP_ON_LOST_NODE] == "5m"


def test_a_share_for_mps_has_no_shared_memory_of_its_own():
    pod = printed("a --gpu-percent 25 --no-shm")["Job"]["spec"]["template"]["spec"]

    assert not pod.get("volumes")
    assert not pod["containers"][0].get("volumeMounts")


def test_a_job_may_have_no_grace_period():
    assert (
        printed("train --grace 0s")["Job"]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] == 0
    )


def test_placement_options_reach_the_pod():
    flags = "--gpus 1 --node-selector a=b,c=d --toleration spot --toleration team=x:NoExecute --grace 2m"
    flags += " --service-account trainer --image-pull-secret hub --resource rdma/hca=2 --time-limit 1h30m"
    job = printed(f"train {flags}")["Job"]

    pod = job["spec"]["template"]["spec"]
    assert pod["tolerations"] == [
        {"key": names.GPU, "operator": "Exists", "effect": "NoSchedule"},
        {"key": "spot", "operator": "Exists"},
        {"key": "team", "operator": "Equal", "value": "x", "effect": "NoExecute"},
    ]
    assert (pod["nodeSelector"], pod["terminationGracePeriodSeconds"]) == ({"a": "b", "c": "d"}, 120)
    assert (pod["serviceAccountName"], pod["imagePullSecrets"]) == ("trainer", [{"name": "hub"}])
    assert container_of(job)["resources"]["limits"] == {"rdma/hca": "2", names.GPU: 1}
    assert job["spec"]["activeDeadlineSeconds"] == 5400
    assert "tolerations" not in printed("train")["Job"]["spec"]["template"]["spec"]


def test_the_gang_has_the_same_terms_with_and_without_a_queue():
    flags = "train --workers 4 --min-workers 2 --topology zone --topology rack:preferred"
    queued = printed(f"{flags} --queue q --after a --after tfjob/b", "torchrun")["Job"]

    assert printed(flags, "torchrun")["PodGroup"]["spec"] == {
        "minMember": 2,
        "topology": {"required": ["zone"], "preferred": ["rack"]},
    }
    assert queued["metadata"]["annotations"] == {
        names.MIN_MEMBER: "2",
        names.AFTER: "Job/a,TFJob/b",
        names.TOPOLOGY_REQUIRED: "zone",
        names.TOPOLOGY_PREFERRED: "rack",
    }


def test_elastic_workers_meet_at_the_first_and_have_no_fixed_rank():
    job = printed("train --workers 4 --min-workers 2", *SHOW)["Job"]
    env, _ = run_pod(job, 3)

    assert (env["PET_NNODES"], env["PET_RDZV_ENDPOINT"]) == ("2:4", "train-0.train:29500")
    assert (run_pod(job, 0)[0]["PET_RDZV_CONF"], env["PET_RDZV_CONF"]) == ("is_host=1", "is_host=0")
    assert not {"RANK", "WORLD_SIZE", "PET_NODE_RANK"} & env.keys()
    assert job["spec"]["successPolicy"] == {"rules": [{"succeededIndexes": "0"}]}
    assert printed("train --workers 4 --min-workers 4") == printed("train --workers 4")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--follow", "--follow: can't go with --dry-run"),
        ("--after a", "--after: needs --queue"),
        ("--after train --queue q", "--after: names the job itself"),
        ("--min-workers 2", "--min-workers: can't be over --workers"),
        ("--min-workers 1 --count 2", "--min-workers: can't go with --count"),
        ("--min-workers 1 --workers 2 --framework tensorflow", "--min-workers: needs --framework pytorch"),
        ("--min-workers 1 --workers 2", "--min-workers: needs a command"),
        ("--time-limit 1h --runtime 2h", "--time-limit: is under --runtime"),
        ("--grace soon", "--grace: must be"),
        ("--node-selector a", "--node-selector: must be KEY=VALUE"),
        ("--node-selector a=b,a=c", "--node-selector: gives a two values"),
        ("--toleration a:Never", "--toleration: the effect must be one of"),
        ("--topology rack:maybe", "--topology: must be KEY"),
        ("--resource nvidia.com/gpu=1", "--resource: can't set nvidia.com/gpu; use --gpus"),
        ("--resource rdma=1", "--resource: must have a prefix"),
        ("--resource rdma/hca=0.5", "--resource: rdma/hca must be a whole number"),
    ],
)
def test_a_wrong_placement_option_is_named(flags, cause):
    result = invoke(f"train {flags}")

    assert (result.exit_code, cause in result.output) == (2, True), result.output


def test_a_webhook_that_is_down_is_put_in_plain_words():
    class Down:
        async def create(self, *_):
            raise ApiError(500, "InternalError", 'failed calling webhook "jobs.berth.dev": refused')

    with pytest.raises(BerthError, match="Berth isn't answering; try again"):
        asyncio.run(_create(Down(), "/jobs", {}))
