"""Whether a job that went ahead has cost its queue's head the room of a job that was deleted."""

import json

from tests.unit.lives.cluster import OVERDUE_SECONDS
from tests.unit.lives.controllers.plain import PlainPods

_GPU = "nvidia.com/gpu"
# For how long the pods of a deleted job are expected to follow it.
_ORPHAN_SECONDS = 55


def delayed_head(cluster, jobs, groups, ahead):
    """The head that would start once the deleted jobs' pods have gone, were it not for `ahead`."""
    deleted = [job for job in jobs if job.deleted and cluster.now < job.deleted_at + _ORPHAN_SECONDS]
    # Plain pods have no object but their PodGroup. While that stands, nobody can know that they are to go.
    deleted = [job for job in deleted if not (isinstance(job, PlainPods) and job in groups)]
    orphans = {pod for job in deleted for pod in job.all_pods() if pod.active and pod.node}
    queue = groups[ahead]["spec"]["queue"]
    if not orphans or cluster.get("JobQueue", "", queue)["spec"]["whenBlocked"] != "Backfill":
        return None
    line = [job for job in groups if groups[job]["spec"].get("queue") == queue and not job.deleted]
    head = next((job for job in line if groups[job].get("status", {}).get("queuePosition") == 1), None)
    if head is None or _admission(groups[head]) != "Unschedulable" or "template" not in head.spec:
        return None
    # Only like pods of whole cards can be counted by hand.
    cards = int(head.spec["template"]["spec"]["containers"][0]["resources"]["limits"].get(_GPU, 0))
    [need] = head.needs().values()

    def fits(*absent):
        free = free_cards(cluster, groups, orphans, absent)
        return sum(count // cards for count in free) >= need.least

    return head if cards and fits(ahead) and not fits() else None


def _admission(group):
    return next(each["reason"] for each in group["status"]["conditions"] if each["type"] == "Admitted")


def free_cards(cluster, groups, orphans, absent=()):
    """On each open node, once the orphans have gone."""

    def on_its_way(pod):
        return pod.leaving and cluster.now < pod.deleted_at + OVERDUE_SECONDS

    grants = [
        pod.body["metadata"]["annotations"]["berth.dev/allocation"]
        for pod in cluster.pods.values()
        if pod.node and not (pod.ended or on_its_way(pod) or pod in orphans or pod.owner.root in absent)
    ]
    for job, group in groups.items():
        rooms = () if job in absent else group.get("status", {}).get("reservation", ())
        grants += [room["allocation"] for room in rooms if "allocation" in room]
    containers = (each for text in grants for each in json.loads(text)["containers"].values())
    taken = {card["uuid"] for each in containers for card in each.get("gpus", ())}
    for node in cluster.all("Node"):
        if node["metadata"]["name"] not in cluster.closed:
            cards = json.loads(node["metadata"]["annotations"]["berth.dev/inventory"])["gpus"]
            yield sum(card["uuid"] not in taken for card in cards)
