"""The record of an eviction. It is kept in status, since Events expire."""

from typing import Annotated, Final

from pydantic import AwareDatetime, Field

from berth.api.kinds.base import Model

MAX_EVICTIONS: Final = 32
MAX_MEMBERS: Final = 32


class Eviction(Model):
    time: AwareDatetime = Field(description="When the eviction was decided.")
    namespace: str = Field(description="The victim's namespace.")
    pod: str | None = Field(default=None, description="The evicted pod. Absent when a whole gang is evicted.")
    uid: str | None = Field(default=None, description="That pod's uid, which tells it from a replacement.")
    group: str | None = Field(default=None, description="The victim's PodGroup, if it has one.")
    members: tuple[str, ...] = Field(
        default=(), max_length=MAX_MEMBERS, description="Of a whole gang, the first pods by name."
    )
    cause: str = Field(description="Why it was evicted.")
    beneficiary: str | None = Field(
        default=None,
        alias="for",
        description="The pod or gang that gets the room, as namespace/name. A PodGroup's status names "
        "only one of its own namespace.",
    )
    for_quota: str | None = Field(
        default=None, description="The ElasticQuota that reclaims the room, if any. Only in a quota's status."
    )
    done: bool = Field(
        default=False, description="Whether it is over. One that is not is carried through after a restart."
    )


Evictions = Annotated[tuple[Eviction, ...], Field(max_length=MAX_EVICTIONS)]
