"""The reports for a user with rights in one namespace: what `berth answer` makes, and how to ask for it."""

from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import TypeVar

from msgspec import structs

from berth.api.kinds import ElasticQuotaSpec
from berth.api.kinds.inquiry import InquirySpec, Topic
from berth.cluster.client import Api, Json, suppress_status
from berth.cluster.inquiries import Unanswered, ask
from berth.cluster.raw import dig
from berth.cluster.records import Record
from berth.errors import BerthError
from berth.reports import queues, quotas
from berth.reports.gather import gather_usage
from berth.reports.usage import Usage

T = TypeVar("T")


async def visible_usage(api: Api, now: float, namespace: str | None, note: Callable[[str], None]) -> Usage:
    """For one who may not read nodes and pods, only the sums."""
    with suppress_status(HTTPStatus.FORBIDDEN):
        return await gather_usage(api, now, namespace)
    return await _ask(api, namespace, "GPUs", Usage, note, "nodes and pods in the whole cluster")


async def visible_quotas(
    api: Api, now: float, namespace: str | None, note: Callable[[str], None]
) -> tuple[list[quotas.Branch], str | None]:
    """With the namespace that they are limited to: the user's own, if they may not list quotas."""
    with suppress_status(HTTPStatus.FORBIDDEN):
        return await quotas.gather_quotas(api, now, namespace), namespace
    namespace = namespace or api.default_namespace
    return await _ask(api, namespace, "Quotas", list[quotas.Branch], note, "ElasticQuotas"), namespace


async def _ask(
    api: Api, namespace: str | None, topic: Topic, shape: type[T], note: Callable[[str], None], closed: str
) -> T:
    try:
        answer = await ask(api, namespace or api.default_namespace, InquirySpec(topic=topic), shape)
    except Unanswered as error:
        raise BerthError(f"you may not list {closed}, and asking gave no answer: {error}") from None
    for caveat in answer.caveats:
        note(caveat)
    return answer.report


def sums_of(usage: Usage) -> Usage:
    """Without the nodes, and so without any holder."""
    return Usage(
        [], usage.totals, gaps=usage.gaps, gpus_held=usage.gpus_held, models=usage.models, sums_only=True
    )


def own_quotas(
    records: Sequence[Record[ElasticQuotaSpec]], now: float, namespace: str
) -> list[quotas.Branch]:
    """Its quota and those above it, whose other namespaces and children are left out."""

    def own(branch: quotas.Branch) -> quotas.Branch:
        return structs.replace(
            branch,
            namespaces=tuple(each for each in branch.namespaces if each == namespace),
            # The cause may name another namespace.
            fault=branch.fault and "it has a fault, which an administrator can see with berth quota",
            children=list(map(own, branch.children)),
        )

    return list(map(own, quotas.arrange(records, now, namespace)))


def open_queues(stored: Sequence[Json], namespace: str) -> list[queues.Queue]:
    """Those that take its jobs, with their counts and without any job."""
    usable = [each for each in stored if namespace in (dig(each, "spec", "namespaces") or [namespace])]
    found = queues.arrange(usable, ())
    for each in found:
        if each.settings is None:
            each.fault = "it is invalid; an administrator can see the cause with berth queue"
    return found
