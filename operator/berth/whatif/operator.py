"""The operator's part: the real core behind the real intake, whose writes go to the store."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from berth.api import names
from berth.api.kinds import PodGroupSpec
from berth.cluster.dra_access import NOT_SERVED
from berth.cluster.plugins.enabled import ASSUMED
from berth.cluster.raw import Json, is_leaving, key_in, uid_of
from berth.cluster.records import Record, read_record
from berth.cluster.sources import DRA_SOURCES
from berth.cluster.status import whole_status
from berth.handlers.base import KindHandler
from berth.handlers.dialects.declarations import group_key
from berth.handlers.dialects.stand_ins import is_current, stand_in_for
from berth.handlers.feeds import Feeds
from berth.handlers.groups import Declaration
from berth.handlers.jobs.entries import Entries
from berth.handlers.jobs.replicas import Replicas
from berth.handlers.kinds import hand_over
from berth.handlers.registry import kind_handlers
from berth.handlers.scales import set_scale
from berth.jobs import marks
from berth.jobs.reading import Job, stages_of
from berth.jobs.reconcile import CreateGroup, PatchGroup, SwitchJob, left_behind, next_write, switch
from berth.jobs.replicas.registry import is_replica
from berth.placement.decisions import Decision, WarnIdle
from berth.placement.gangs.groups import Group
from berth.placement.model.dra import NoDra
from berth.placement.rules.registry import Rules
from berth.placement.scheduler import Scheduler
from berth.whatif import kinds
from berth.whatif.kinds import KINDS, Kind
from berth.whatif.snapshot import Settings, Snapshot
from berth.whatif.store import Store, edited


class Operator:
    def __init__(self, store: Store, snapshot: Snapshot, rules: Rules) -> None:
        settings = snapshot.settings or Settings()
        self._store = store
        self.scheduler = scheduler = Scheduler(rules, evict=settings.evict)
        scheduler.moves.restore(snapshot.moves)
        feeds = Feeds(scheduler, None, None, settings.scheduler_names)
        self._feeds = {each.path: each for each in feeds.feeds()}
        self._sources = {each.path: each for each in DRA_SOURCES}
        if unknown := snapshot.devices_unknown:
            # Devices without their claims would all seem free.
            self._sources = {}
            scheduler.set_object(NoDra, "", NoDra(f"its fate can't be foreseen, as {unknown}"))
        elif snapshot.lacks_dra:
            scheduler.set_object(NoDra, "", NoDra(NOT_SERVED))
        self._declarations = feeds.declarations
        self._handlers = {kinds.OWN[each.kind.kind]: each for each in kind_handlers(scheduler)}
        self._records: dict[Kind, dict[str, Record[Any]]] = {kind: {} for kind in self._handlers}
        self._groups: dict[str, Record[PodGroupSpec]] = self._records[kinds.POD_GROUP]
        # The groups whose job has news, in order.
        self._news: dict[str, None] = {}
        self._early: list[Decision] = []
        self.entries = Entries(
            scheduler,
            self._groups,
            settings.scheduler_names,
            admitting=settings.admitting,
            changed=self._job_changed,
        )
        feeds.replicas = self._replicas = Replicas(scheduler, self._groups, self.entries.around, feeds.tell)
        # The groups whose declaration or stand-in has news.
        self._declared: dict[str, None] = {}
        scheduler.cluster.catalog.observers.append(self._note_declaration)
        feeds.pod_observers.append(self.entries.gate.set_pod)
        self.entries.plugins.set_enabled(ASSUMED if snapshot.plugins is None else snapshot.plugins)
        for kind, served in kinds.FOR_PLUGINS.items():
            self.entries.plugins.set_readable(served, kind.resource not in snapshot.unread)
        for kind in kinds.JOBS:
            self.entries.dependencies.set_listed(kind.name, listed=kind.resource not in snapshot.unread)
        for kind in KINDS:
            for each in store.all(kind):
                self._see(kind, None, each)
        store.watchers.append(self._see)

    def take_up_seats(self) -> None:
        """The first steps of the first pass, which place nothing new. `decide` hands on their decisions."""
        while self.entries.catch_up() or self._replicas.catch_up():
            pass
        while (decisions := self.scheduler.step(self._store.now, only_catch_up=True)) is not None:
            self._early += decisions

    def decide(self) -> Iterator[Decision]:
        """A pass. A job that it releases gets its pods before the next."""
        self._follow_jobs()
        self._follow_replicas()
        while (decisions := self._step()) is not None:
            for decision in decisions:
                if isinstance(decision, WarnIdle):
                    self.scheduler.idleness.warned(decision, self._store.now)
                yield decision
        self._publish_groups()
        self._follow_jobs()

    def has_job(self, group: str) -> bool:
        return self.entries.owner(group) is not None

    def status_of(self, body: Json) -> Json:
        """What the operator would now write on an object of Berth's kinds."""
        kind = kinds.kind_of(body)
        record = self._records[kind][key_in(body)]
        return whole_status(record, self._handlers[kind].report(record), self._store.now)

    def _step(self) -> Sequence[Decision] | None:
        if self._early:
            decisions, self._early = self._early, []
            return decisions
        return (
            ()
            if self.entries.catch_up() or self._replicas.catch_up()
            else self.scheduler.step(self._store.now)
        )

    def _see(self, kind: Kind, before: Json | None, now: Json | None) -> None:
        body = now or before
        assert body is not None
        if owner := kinds.OWNERS.get(kind):
            self._replicas.set_owner(owner, key_in(body), now)
        if feed := self._feeds.get(kind.path):
            raw: object = msgspec.convert(body, feed.raw)
            feed.apply(feed.key(raw), raw if now else None)
        elif source := self._sources.get(kind.path):
            value = source.read(msgspec.convert(now, source.raw)) if now else None
            self.scheduler.set_object(source.value, key_in(body), value)
        elif handler := self._handlers.get(kind):
            self._see_own(kind, handler, key_in(body), now)
        elif kind in kinds.FOREIGN_GROUPS:
            self._declarations.set_group(kinds.FOREIGN_GROUPS[kind], group_key(body), now)
        elif kind in (kinds.REPLICA_SET, kinds.STATEFUL_SET):
            set_scale(self.scheduler, uid_of(body), now)
        elif kind in kinds.FOR_PLUGINS:
            self.entries.plugins.set_object(kinds.FOR_PLUGINS[kind], key_in(body), now)
        elif kind in kinds.RUNTIMES:
            self.entries.set_referenced(kinds.RUNTIMES[kind], key_in(body), now)
        elif adapter := kinds.JOBS.get(kind):
            self.entries.see(adapter, uid_of(body), now)
            self.entries.see_child(adapter.kind, uid_of(body), now)

    def _see_own(self, kind: Kind, handler: KindHandler[Any], key: str, body: Json | None) -> None:
        records = self._records[kind]
        before = records.pop(key, None)
        if body is not None:
            records[key] = read_record(handler.kind, body)
        hand_over(handler, key, before, records.get(key))
        if kind is kinds.POD_GROUP:
            self._job_changed(key)
            self._replicas.record_changed(key)
            self._declared[key] = None

    def _note_declaration(self, kind: type, key: str) -> None:
        if kind is Declaration:
            self._declared[key] = None

    def _follow_replicas(self) -> None:
        """Each has a PodGroup for as long as it is declared."""
        while self._declared:
            key = self._declared.popitem()[0]
            declared, record = self.scheduler.cluster.catalog.get(Declaration, key), self._groups.get(key)
            stored = self._store.get(kinds.POD_GROUP, *key.split("/", 1))
            if record and stored and is_replica(record.declared_by):
                if declared is None:
                    self._store.remove(stored)
                elif not is_current(record, declared):
                    wanted = stand_in_for(key, declared)
                    self._store.put(
                        edited(stored, "metadata", **wanted["metadata"]) | {"spec": wanted["spec"]}
                    )
            elif declared and declared.group.replica and not record:
                self._store.create(stand_in_for(key, declared))

    def _job_changed(self, key: str) -> None:
        self.entries.tell_core(key)
        self._news[key] = None

    def _publish_groups(self) -> None:
        """A job is released or suspended by its group's stored status. No other status has consequences."""
        scheduler = self.scheduler
        keys = sorted(key for kind, key in scheduler.changed if kind is Group)
        scheduler.changed.clear()
        for key in keys:
            group = self._store.get(kinds.POD_GROUP, *key.split("/", 1))
            if group and (status := self.status_of(group)) != group.get("status"):
                self._store.put(group | {"status": status})

    def _follow_jobs(self) -> None:
        later: dict[str, None] = {}
        while self._news:
            del self._news[key := next(iter(self._news))]
            group = self._groups.get(key)
            entries = [self.entries.owner(key)] if group else self.entries.claiming(key)
            if entry := next(iter(entries), None):
                match next_write(entry.job, group):
                    case CreateGroup(manifest):
                        self._store.create(manifest)
                    case PatchGroup() as patch:
                        self._patch(key, patch)
                    case SwitchJob(suspend) if not self._switch(entry.job, suspend=suspend):
                        later[key] = None
            elif group and (job := self._store.by_uid(group.owner)) and (last := left_behind(job, group)):
                self._patch(key, last)
        self._news = later

    def _patch(self, key: str, patch: PatchGroup) -> None:
        group = self._store.get(kinds.POD_GROUP, *key.split("/", 1))
        assert group is not None
        spec = _merged(group.get("spec", {}), patch.spec)
        annotations = _merged(group["metadata"].get("annotations", {}), {names.JOB: patch.job})
        if (patched := edited(group, "metadata", annotations=annotations) | {"spec": spec}) != group:
            self._store.put(patched)

    def _switch(self, job: Job, *, suspend: bool) -> bool:
        """False if its old pods must end first."""
        stored = self._store.by_uid(job.subject.uid)
        assert stored is not None
        if job.suspended and any(map(is_leaving, self._store.descendants(stored))):
            return False
        body = copy.deepcopy(stored)
        if not suspend and not job.labelled:
            stages = stages_of(job.adapter, body, self.entries.around)
            marks.label_gang(job.adapter, body, stages, job.group_name)
        switch(job, self._groups[job.group_key], body, suspend=suspend)
        if body != stored:
            self._store.put(body)
        return True


def _merged(stored: Json, patch: Json) -> Json:
    return {key: value for key, value in (stored | patch).items() if value is not None}
