"""The file that `--config` names."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    Field,
    StrictBool,
    ValidationError,
    field_validator,
)
from pydantic_core import ErrorDetails

from berth.api.kinds.parsing import cause_of
from berth.api.quantity import parse_duration
from berth.cli.config_autoscaling import AutoscalingSection
from berth.cli.config_section import Section
from berth.cli.site_rules import with_site_filters, with_site_scores
from berth.errors import BerthError, InvalidField
from berth.manifests import Document, Problem, parse_documents
from berth.manifests.limits import Unreadable
from berth.manifests.text import read_bytes
from berth.placement.model.fair_share import FairShare
from berth.placement.model.moves import Defragmentation, Mode
from berth.placement.rules.registry import Rules, built_in_filters, built_in_scores
from berth.placement.rules.utilisation import Strategy

Weight = Annotated[float, Field(ge=0, le=1000, strict=True, allow_inf_nan=False)]


def half_life_seconds(given: object) -> int:
    with suppress(ValueError):
        if isinstance(given, str) and (seconds := parse_duration(given)):
            return seconds
    raise ValueError("must be a duration above 0, such as 24h or 7d")


class Scoring(Section):
    weights: dict[str, Weight] = Field(default_factory=dict)
    utilisation: Strategy = Strategy.AUTO


class Tenants(Section):
    """What a tenant may do through objects of their own."""

    tolerate_virtual_nodes: StrictBool = True
    turn_off_isolation: StrictBool = True


class FairShareSection(Section):
    half_life: str = "24h"
    lending: StrictBool = False

    @field_validator("half_life", mode="before")
    @classmethod
    def _is_a_duration(cls, given: object) -> object:
        half_life_seconds(given)
        return given


class DefragmentationSection(Section):
    mode: Mode = Defragmentation().mode
    # The hour's moves are stored on the Lease.
    max_moves_per_hour: Annotated[int, Field(ge=1, le=500, strict=True)] = (
        Defragmentation().max_moves_per_hour
    )


class Config(Section):
    scoring: Scoring = Scoring()
    tenants: Tenants = Tenants()
    fair_share: FairShareSection = FairShareSection()
    defragmentation: DefragmentationSection = DefragmentationSection()
    autoscaling: AutoscalingSection = AutoscalingSection()

    @classmethod
    def parse(cls, text: bytes) -> Self:
        documents = parse_documents(text, "")
        for position, each in enumerate(documents):
            if isinstance(each, Problem):
                raise InvalidField(f"line {each.line}" if each.line else "the file", each.cause)
            if position:
                raise InvalidField(f"line {each.line}", "expected a single document")
        document = next((each for each in documents if isinstance(each, Document)), None)
        try:
            return cls.checked(document.body if document else None)
        except InvalidField as fault:
            line = f"; see line {document.line_of(fault.field)}" if document else ""
            raise InvalidField(fault.field, fault.cause + line) from None

    @classmethod
    def checked(cls, body: object) -> Self:
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            raise _explain(error.errors()[0]) from None

    def rules(self) -> Rules:
        """The built-in rules and those of installed packages, with these weights."""
        scores = {each.name: each for each in with_site_scores(built_in_scores(self.scoring.utilisation))}
        for name, weight in self.scoring.weights.items():
            if name not in scores:
                known = ", ".join(sorted(scores))
                raise InvalidField(f"scoring.weights.{name}", f"is not a score; there are {known}")
            scores[name].weight = weight
        filters = with_site_filters(built_in_filters())
        return Rules(
            filters,
            list(scores.values()),
            tolerate_virtual_nodes=self.tenants.tolerate_virtual_nodes,
            turn_off_isolation=self.tenants.turn_off_isolation,
            fair_share=FairShare(half_life_seconds(self.fair_share.half_life), self.fair_share.lending),
            defragmentation=Defragmentation(
                self.defragmentation.mode, self.defragmentation.max_moves_per_hour
            ),
        )


def load_config(path: Path | None) -> tuple[Config, Rules]:
    """The settings and the rules that they give. Without a file, the defaults."""
    try:
        config = Config.parse(read_bytes(path)) if path else Config()
        return config, config.rules()
    except InvalidField as error:
        raise BerthError(f"{path}: {error}") from None
    except Unreadable as fault:
        raise BerthError(f"{path}: {fault.cause}") from None


def _explain(error: ErrorDetails) -> InvalidField:
    path = [part for part in error["loc"] if part != "[key]"]
    # A number is a position in a list, unless it is the key that is at fault.
    if path and (error["type"] == "invalid_key" or error["loc"][-1] == "[key]"):
        path[-1] = str(path[-1])
    field = (
        "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:] or "the top level"
    )
    unknown = error["type"] in ("extra_forbidden", "invalid_key")
    return InvalidField(field, "is not a setting" if unknown else cause_of(error))
