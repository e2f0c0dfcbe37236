"""The answer on each topic, for one namespace."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, assert_never

from berth.answers.readings import Reading, Shared
from berth.answers.worker import in_a_worker
from berth.api.kinds import ELASTIC_QUOTA, JOB_QUEUE, ElasticQuotaSpec
from berth.api.kinds.inquiry import InquirySpec
from berth.api.text import timestamp
from berth.cluster import served
from berth.cluster.client import Api, Json
from berth.cluster.objects import seconds
from berth.cluster.quotas import read_quota
from berth.cluster.raw import dig, name_of
from berth.cluster.records import Record, read_record
from berth.errors import BerthError
from berth.placement.quotas.tree import QuotaTree
from berth.placement.rules.registry import Rules
from berth.reports.gather import gather_usage
from berth.reports.privacy import Privacy
from berth.reports.tenant import open_queues, own_quotas, sums_of
from berth.reports.usage import Usage
from berth.whatif.snapshot import Snapshot, take_snapshot
from berth.why.explain import explain
from berth.why.published import read_events
from berth.why.report import Explanation
from berth.why.subject import Objects, Subject, parse_subject

WHY_SECONDS = 60


class Question(NamedTuple):
    namespace: str
    name: str
    uid: str
    spec: InquirySpec
    # When it was first seen.
    asked: float


class Topics:
    def __init__(self, api: Api, rules: Callable[[Snapshot], Rules]) -> None:
        self._api = api
        self._rules = rules
        self._gpus = Shared(self._read_gpus)
        self._quotas = Shared(self._read_quotas)
        self._queues = Shared(partial(api.list, JOB_QUEUE.path()))
        self._snapshot = Shared(partial(take_snapshot, api))
        self._leases = Shared(partial(api.list, served.LEASES, served.BY_NAME))

    async def answer(self, question: Question) -> Reading[object]:
        """A BerthError that is no failure of the API is for the tenant to read."""
        match question.spec.topic:
            case "GPUs":
                return Reading(*await self._gpus.since(question.asked))
            case "Quotas":
                records, began = await self._quotas.since(question.asked)
                return Reading(own_quotas(records, time.time(), question.namespace), began)
            case "Queues":
                stored, began = await self._queues.since(question.asked)
                return Reading(open_queues(stored, question.namespace), began)
            case "Why":
                return await self._why(question)
            case unknown:
                assert_never(unknown)

    async def caveat(self, question: Question) -> str:
        """Status stands still while no operator leads."""
        leases, began = await self._leases.since(question.asked)
        spec = dig(served.leading_lease(leases), "spec", default={})
        renewed = seconds(spec.get("renewTime"))
        if not spec or (spec.get("holderIdentity") and began < renewed + spec.get("leaseDurationSeconds", 0)):
            return ""
        return (
            f"the operator last ran at {timestamp(renewed)}; nothing starts, and its figures are as of then"
        )

    async def _read_gpus(self) -> Usage:
        return sums_of(await gather_usage(self._api, time.time()))

    async def _read_quotas(self) -> list[Record[ElasticQuotaSpec]]:
        return [read_record(ELASTIC_QUOTA, each) for each in await self._api.list(ELASTIC_QUOTA.path())]

    async def _why(self, question: Question) -> Reading[object]:
        if question.spec.name is None:
            raise BerthError("spec.name: is required for the topic Why")
        kind, name = parse_subject([question.spec.kind, question.spec.name])
        snapshot, began = await self._snapshot.since(question.asked)
        if kind in snapshot.unread:
            raise BerthError(f"berth-answers may not list the kind {kind}")
        subject, events = (
            Subject(kind, question.namespace, name),
            await read_events(self._api, question.namespace),
        )
        work = partial(explain_to_tenant, snapshot, subject, events, partial(self._rules, snapshot))
        try:
            return Reading(await in_a_worker(work, WHY_SECONDS), began)
        except BerthError as error:
            raise BerthError(f"{error} (as of {timestamp(began)})") from None


def explain_to_tenant(
    snapshot: Snapshot, subject: Subject, events: Sequence[Json] = (), rules: Callable[[], Rules] = Rules
) -> Explanation:
    objects = Objects(each for listed in snapshot.objects.values() for each in listed)
    records = (read_record(ELASTIC_QUOTA, each) for each in objects.all(ELASTIC_QUOTA.kind))
    tree = QuotaTree({each.name: read_quota(each) for each in records})
    privacy = Privacy(subject.namespace, map(name_of, objects.all("Namespace")), tree)
    try:
        return privacy.explanation(explain(snapshot, subject, events, rules))
    except BerthError as error:
        raise BerthError(privacy.text(str(error))) from None
