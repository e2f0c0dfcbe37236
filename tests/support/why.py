"""Clusters for `berth why` to explain, which suit both a world and the real API server."""

from berth.api import names
from berth.whatif.kinds import KINDS
from berth.whatif.snapshot import Settings, Snapshot
from berth.whatif.world import World
from berth.why.explain import explain
from berth.why.subject import Subject, parse_subject
from berth.why.text import lines_of
from tests.support.core import START


def running_for(duration):
    return {names.EXPECTED_RUNTIME: duration}


def as_old(value):
    """With other uids than those that a later world gives its own objects."""
    if isinstance(value, dict):
        return {key: f"old-{each}" if key == "uid" else as_old(each) for key, each in value.items()}
    return list(map(as_old, value)) if isinstance(value, list) else value


def snapshot_after(*waves, settle=True):
    """Each wave is a list of manifests that is scheduled before the next; the last only with `settle`."""
    world = World(Snapshot(START, {kind: [] for kind in KINDS}))
    wanted = {each["metadata"].get("namespace", "default") for wave in waves for each in wave}
    for name in sorted(wanted | {"default"}):
        world.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for wave in waves:
        for manifest in wave:
            world.apply(manifest)
        if settle or wave is not waves[-1]:
            world.settle()

    def stored(body):
        return body | {"status": world.status_of(body)} if body["apiVersion"] == names.API_VERSION else body

    objects = {kind: [as_old(stored(each)) for each in world.store.all(kind)] for kind in KINDS}
    return Snapshot(world.now, objects, Settings())


def ask(snapshot, what, namespace="default"):
    kind, name = parse_subject([what])
    return explain(snapshot, Subject(kind, namespace, name))


def summaries(told):
    return [each.summary for each in told.suggestions]


def text_of(told):
    return "".join(f"{line}\n" for line in lines_of(told, 0))
