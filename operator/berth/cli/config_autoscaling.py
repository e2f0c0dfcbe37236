"""The `autoscaling` section of the file that `--config` names."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from berth.api import names
from berth.api.inventory import MAX_CARDS
from berth.api.kinds.fields import DNSLabel, LabelKey, LabelValue
from berth.api.kinds.parsing import value_fault
from berth.api.quantity import MIB, parse_amount, parse_quantity
from berth.cli.config_section import Section
from berth.handlers.autoscaling.settings import Autoscaler, Autoscaling
from berth.placement.autoscaling.pools import Pool
from berth.placement.model.constraints import Taint

_MOST_NODES = 1000
_MOST_CPUS = 4096
_LONGEST_NAME = 40


def _quantity(given: object) -> str:
    if not 0 < parse_quantity(str(given)) <= 1 << 50:
        raise ValueError("must be above 0, and at most 1Pi")
    return str(given)


def _card_size(text: str) -> str:
    if parse_quantity(text) < MIB:
        raise ValueError("must have a unit, as in 15Gi")
    return text


def _name(text: str) -> str:
    if value_fault(DNSLabel, text) or len(text) > _LONGEST_NAME:
        raise ValueError(f"must be up to {_LONGEST_NAME} small letters, digits and -")
    return text


_Name = Annotated[str, AfterValidator(_name)]
_Quantity = Annotated[str, BeforeValidator(_quantity)]


class TaintSection(Section):
    key: LabelKey
    value: LabelValue = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Gpus(Section):
    count: Annotated[int, Field(ge=1, le=MAX_CARDS, strict=True)]
    model: str
    memory: Annotated[_Quantity, AfterValidator(_card_size)] | None = None


class PoolSection(Section):
    name: _Name
    node_selector: dict[LabelKey, LabelValue]
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    taints: list[TaintSection] = Field(default_factory=list)
    max_nodes: Annotated[int, Field(ge=0, le=_MOST_NODES, strict=True)]
    allocatable: dict[LabelKey, _Quantity]
    gpus: Gpus

    @model_validator(mode="after")
    def _describes_a_node(self) -> Self:
        if not self.node_selector or names.HOSTNAME in self.node_selector:
            raise ValueError("nodeSelector must have the labels that all of the pool's nodes share")
        if lacking := {"cpu", "memory"} - self.allocatable.keys():
            raise ValueError(f"allocatable must have {' and '.join(sorted(lacking))}")
        if parse_quantity(self.allocatable["cpu"]) > _MOST_CPUS:
            raise ValueError(f"allocatable.cpu must be at most {_MOST_CPUS}")
        return self

    def pool(self) -> Pool:
        return Pool(
            name=self.name,
            selector=self.node_selector,
            labels=self.labels,
            taints=tuple(Taint(each.key, each.effect, each.value) for each in self.taints),
            max_nodes=self.max_nodes,
            allocatable={name: parse_amount(name, amount) for name, amount in self.allocatable.items()},
            cards=self.gpus.count,
            model=self.gpus.model,
            memory_mib=parse_amount("memory", self.gpus.memory or 0) // MIB,
        )


class AutoscalingSection(Section):
    autoscaler: Autoscaler | None = None
    namespace: _Name = "berth-autoscaling"
    image: str = "pause"
    pools: list[PoolSection] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.pools and not self.autoscaler:
            raise ValueError(f"has pools, so autoscaler must be {' or '.join(Autoscaler)}")
        for position, pool in enumerate(self.pools):
            for other in self.pools[:position]:
                if pool.name == other.name:
                    raise ValueError(f"has two pools named {pool.name}")
                smaller, larger = sorted((pool.node_selector, other.node_selector), key=len)
                if smaller.items() <= larger.items():
                    raise ValueError(f"pools {other.name} and {pool.name} select the same nodes")
        return self

    def settings(self) -> Autoscaling | None:
        pools = tuple(each.pool() for each in self.pools)
        return Autoscaling(self.autoscaler, self.namespace, self.image, pools) if self.autoscaler else None
