"""Random changes to a small, contended cluster, such as a GitOps pipeline would make."""

import itertools
from typing import NamedTuple

from berth.api import names
from tests.support.jobs import a_queued_job
from tests.support.manifests import a_class, a_deployment, a_group, a_node, a_pod, a_queue, a_quota

CARDS = 4


class Change(NamedTuple):
    apply: tuple = ()
    delete: tuple = ()
    drain: tuple = ()


class Changes:
    def __init__(self, chance, namespaces):
        self._chance = chance
        self._namespaces = namespaces
        self._numbers = itertools.count(1)
        # Each workload's manifests, of which the last makes its pods.
        self._workloads = []
        self._nodes = [self._node() for _ in range(3)]
        self._drained = []

    def cluster(self):
        quotas = (self._quota(each, CARDS, 3 * CARDS) for each in self._namespaces)
        return [*self._nodes, *quotas, a_class("urgent", 1000), a_queue("batch")]

    def next(self):
        weights = {
            self._deployment: 5,
            self._lone_pod: 3,
            self._gang: 2,
            self._job: 2,
            self._scale: 4,
            self._roll_out: 1,
            self._delete: len(self._workloads) / 2,
            self._requota: 3,
            self._add_node: 0.5,
            self._drain: 1,
        }
        while True:
            [make] = self._chance.choices(list(weights), list(weights.values()))
            if change := make():
                return change

    def _name(self, stem):
        return f"{stem}-{next(self._numbers)}"

    def _node(self):
        return a_node(self._name("node"), cards=["16Gi"] * CARDS)

    def _quota(self, namespace, least, most):
        return a_quota(namespace, namespaces=[namespace], min={names.GPU: least}, max={names.GPU: most})

    def _pod(self, name, sizes, **more):
        chance = self._chance
        urgent = {"priorityClassName": "urgent"} if chance.random() < 0.25 else {}
        return a_pod(
            name, **{"namespace": chance.choice(self._namespaces), **chance.choice(sizes), **urgent, **more}
        )

    def _new(self, *manifests):
        self._workloads.append(manifests)
        return Change(apply=manifests)

    def _deployment(self):
        pod = self._pod(name := self._name("serve"), [{"gpus": 1}, {"gpus": 2}, {"gpu_memory": "8Gi"}])
        return self._new(a_deployment(name, self._chance.randint(1, 5), pod))

    def _lone_pod(self):
        return self._new(self._pod(self._name("notebook"), [{"gpus": 1}, {"gpus": 4}, {"gpu_percent": 50}]))

    def _gang(self):
        name, size = self._name("gang"), self._chance.randint(2, 3)
        pod = self._pod(name, [{"gpus": 1}, {"gpus": 2}], group=name)
        members = (pod | {"metadata": pod["metadata"] | {"name": f"{name}-{n}"}} for n in range(size))
        return self._new(a_group(name, size, namespace=pod["metadata"]["namespace"]), *members)

    def _job(self):
        pod = self._pod(name := self._name("train"), [{"gpus": 1}, {"gpus": 2}], scheduler=None)
        return self._new(a_queued_job(name, "batch", self._chance.randint(2, 3), pod=pod))

    def _a_deployment(self):
        found = [each[0] for each in self._workloads if each[0]["kind"] == "Deployment"]
        return self._chance.choice(found) if found else None

    def _scale(self):
        if deployment := self._a_deployment():
            others = set(range(7)) - {deployment["spec"]["replicas"]}
            deployment["spec"]["replicas"] = self._chance.choice(sorted(others))
            return Change(apply=(deployment,))
        return None

    def _roll_out(self):
        if deployment := self._a_deployment():
            deployment["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": self._name("V")}]
            return Change(apply=(deployment,))
        return None

    def _delete(self):
        return Change(delete=self._workloads.pop(self._chance.randrange(len(self._workloads)))[::-1])

    def _requota(self):
        least = self._chance.randint(0, 2 * CARDS)
        most = self._chance.randint(max(1, least), 3 * CARDS)
        return Change(apply=(self._quota(self._chance.choice(self._namespaces), least, most),))

    def _add_node(self):
        self._nodes.append(self._node())
        return Change(apply=(self._nodes[-1],))

    def _drain(self):
        if self._drained:
            self._nodes.append(node := self._drained.pop())
            return Change(apply=(node | {"spec": {"unschedulable": False}},))
        self._drained.append(node := self._nodes.pop(self._chance.randrange(len(self._nodes))))
        return Change(drain=(node["metadata"]["name"],))
