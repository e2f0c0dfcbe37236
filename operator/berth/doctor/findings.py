"""What a check reports."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct, structs

from berth.api.text import some


class Status(StrEnum):
    """From the worst down."""

    FAILED = "failed"
    # The check could not be made, or not all of it.
    UNKNOWN = "unknown"
    WARNING = "warning"
    OK = "ok"
    # There is nothing to check, as before the install.
    SKIPPED = "skipped"


class Finding(Struct, frozen=True):
    status: Status
    # For programs. The message and advice may be reworded.
    code: str
    message: str
    advice: str = ""
    # All the nodes that it concerns, of which the message names a few.
    nodes: tuple[str, ...] = ()


Findings = AsyncIterator[Finding]


def failed(code: str, message: str, advice: str) -> Finding:
    return Finding(Status.FAILED, code, message, advice)


def warning(code: str, message: str, advice: str) -> Finding:
    return Finding(Status.WARNING, code, message, advice)


def unknown(code: str, message: str, advice: str) -> Finding:
    return Finding(Status.UNKNOWN, code, message, advice)


def skipped(why: str) -> Finding:
    return Finding(Status.SKIPPED, "NotApplicable", why)


NOT_INSTALLED = skipped("the chart is not installed")
NO_ANSWERS = skipped("the chart's answers are turned off")
NO_AGENT = skipped("the chart's agent is turned off")


def by_node(found: Mapping[str, Sequence[Finding]]) -> Iterator[Finding]:
    """One finding for all the nodes that have the same."""
    nodes_of: dict[Finding, list[str]] = {}
    for node in sorted(found):
        for finding in dict.fromkeys(found[node]):
            nodes_of.setdefault(finding, []).append(node)
    for finding, nodes in nodes_of.items():
        yield structs.replace(finding, message=f"{some(nodes)}: {finding.message}", nodes=tuple(nodes))
