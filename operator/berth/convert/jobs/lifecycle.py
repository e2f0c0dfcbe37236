"""Volcano's event policies as a JobSet's success and failure policies."""

from collections.abc import Sequence
from typing import Final

from berth.api.kinds.fields import Count, Integer
from berth.cluster.raw import Json
from berth.convert.jobs.tasks import Task
from berth.convert.source import Field, present
from berth.convert.values import Text, list_in

_DEFAULT_RETRIES: Final = 3
_REPLACE = "RestartPod"
_FAIL = "FailJobSet"
# JobSet's RestartJob recreates one of its Jobs, which is a task.
_ACTIONS = {
    "RestartJob": "RestartJobSet",
    "RestartTask": "RestartJob",
    "AbortJob": _FAIL,
    "TerminateJob": _FAIL,
}
_FAILURES = ("*", "PodFailed", "TaskFailed")
_EVICTIONS = ("*", "PodEvicted")
_NEEDS_NEVER = "a Job can tell this from other failures only if its pods have restartPolicy: Never"

# The action for each event or exit code, and the policy that says so.
Reactions = dict[str | int, tuple[str, Field]]


def lifecycle(spec: Field, tasks: Sequence[Task]) -> Json:
    """The JobSet's fields. It also sets those of each task's Jobs."""
    common = _reactions(spec["policies"])
    retries = spec["maxRetry"].take(Count) or _DEFAULT_RETRIES
    rules, deciding = [], []
    for task in tasks:
        reactions = _reactions(task.source["policies"])
        rules += _failure_rules(task, reactions, common)
        if "TaskCompleted" in reactions | common:
            deciding.append(task)
    if spec["minSuccess"].take(Count) not in (None, sum(task.replicas for task in tasks)):
        spec["minSuccess"].lose("a JobSet succeeds by whole jobs, not by a count of pods")
    named = [{"name": f"rule{number}", **rule} for number, rule in enumerate(rules, 1)]
    # Volcano's count includes the first run.
    failure = {"maxRestarts": retries - 1, "rules": named}
    restarts = any(rule["action"] != _FAIL for rule in rules)
    return present(successPolicy=_success(spec, deciding), failurePolicy=failure if restarts else None)


def _reactions(policies: Field) -> Reactions:
    reactions: Reactions = {}
    for policy in policies.items():
        action, code = policy["action"].require(Text), policy["exitCode"].take(Integer)
        triggers = [*filter(None, [code, policy["event"].take(Text)]), *list_in(policy["events"], Text)]
        if not triggers:
            policy.refuse("needs an event or an exitCode")
        for trigger in triggers:
            failure = trigger in (*_FAILURES, *_EVICTIONS) or isinstance(trigger, int)
            if (trigger, action) == ("TaskCompleted", "CompleteJob") or (
                failure and action in (*_ACTIONS, _REPLACE)
            ):
                reactions[trigger] = action, policy
            else:
                policy.lose(f"a JobSet can't answer {trigger} with {action}")
        policy["timeout"].lose("a JobSet acts at once")
    return reactions


def _failure_rules(task: Task, own: Reactions, common: Reactions) -> list[Json]:
    def reaction(events: Sequence[str]) -> tuple[str, Field] | None:
        return next((each[event] for each in (own, common) for event in events if event in each), None)

    def rule(action: str, **conditions: object) -> Json:
        return {"action": _ACTIONS.get(action, _FAIL), "targetReplicatedJobs": [task.name], **conditions}

    failed, evicted = reaction(_FAILURES), reaction(_EVICTIONS)
    on_failure, on_eviction = failed[0] if failed else "", evicted[0] if evicted else _REPLACE
    codes = {code: each for code, each in (common | own).items() if isinstance(code, int)}
    never = task.template["spec"]["restartPolicy"] == "Never"
    retries = task.source["maxRetry"].take(Integer) or _DEFAULT_RETRIES
    if retries < 0:
        task.source["maxRetry"].lose("a Job's retries are limited")
    retried = on_failure == _REPLACE or not never
    task.job_spec["backoffLimit"] = (retries if retries > 0 else _DEFAULT_RETRIES) if retried else 0
    if not never:
        for _, policy in (*codes.values(), *([evicted] if evicted and on_eviction != _REPLACE else ())):
            policy.lose(f"for the task {task.name}: {_NEEDS_NEVER}")
        return [rule(on_failure)]
    disrupted = [{"type": "DisruptionTarget", "status": "True"}]
    pod_rules: list[Json] = [
        {"action": "Ignore" if on_eviction == _REPLACE else "FailJob", "onPodConditions": disrupted}
    ]
    rules = []
    for code, (action, _) in codes.items():
        exits = {"operator": "In", "values": [code]}
        pod_rules.append({"action": "Ignore" if action == _REPLACE else "FailJob", "onExitCodes": exits})
        if action != _REPLACE:
            rules.append(rule(action, onJobFailureMessagePatterns=[f"with exit code {code} matching"]))
    task.job_spec["podFailurePolicy"] = {"rules": pod_rules}
    if on_eviction != _REPLACE:
        rules.append(rule(on_eviction, onJobFailureReasons=["PodFailurePolicy"]))
    return [*rules, rule(on_failure)]


def _success(spec: Field, deciding: Sequence[Task]) -> Json | None:
    if not deciding:
        return None
    if len(deciding) > 1 and any(task.spread and task.replicas > 1 for task in deciding):
        spec["plugins"]["pytorch"].note(
            "the JobSet succeeds when all tasks with CompleteJob have, not the first"
        )
    elif len(deciding) > 1:
        return {"operator": "Any", "targetReplicatedJobs": [task.name for task in deciding]}
    return {"operator": "All", "targetReplicatedJobs": [task.name for task in deciding]}
