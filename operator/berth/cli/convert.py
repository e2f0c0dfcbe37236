"""`berth convert`."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer

from berth.api import names
from berth.api.kinds.fields import DNSLabel, LabelKey, ObjectName
from berth.api.kinds.parsing import check_value
from berth.cli.printing import print_json, warn
from berth.cli.validate import Files
from berth.convert.conversion import convert as convert_all
from berth.convert.source import Options
from berth.errors import InvalidField
from berth.manifests import read_manifests
from berth.manifests.writing import as_yaml


class Format(StrEnum):
    YAML = "yaml"
    JSON = "json"


def convert(
    files: Files,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="The namespace of converted objects that name none."),
    ] = None,
    scheduler_name: Annotated[str, typer.Option(help="The schedulerName to write.")] = names.SCHEDULER,
    queue_namespace: Annotated[
        list[str] | None,
        typer.Option(
            metavar="QUEUE=NAMESPACE", help="Charge a namespace to a queue's quota. Can be repeated."
        ),
    ] = None,
    network_tier: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TIER=LABEL", help="The node label for a Volcano network tier. Can be repeated."
        ),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Fail if a field is not carried over, or the result is not valid."),
    ] = False,
    output: Annotated[
        Format, typer.Option("--output", "-o", case_sensitive=False, help="The output format.")
    ] = Format.YAML,
) -> None:
    """Print the manifests of Kueue, Volcano, ACK and others as Berth's, and name what is left out."""
    charged: dict[str, list[str]] = {}
    for queue, name in _pairs("--queue-namespace", queue_namespace, DNSLabel):
        charged.setdefault(queue, []).append(name)
    options = Options(
        scheduler=check_value("--scheduler-name", ObjectName, scheduler_name),
        namespace=namespace and check_value("--namespace", DNSLabel, namespace),
        queue_namespaces=charged,
        network_tiers=dict(_pairs("--network-tier", network_tier, LabelKey)),
    )
    result = convert_all(read_manifests(files), options)
    if output is Format.JSON:
        # kubectl reads the items of a List and ignores the rest.
        report = {
            "problems": result.problems,
            "dropped": result.dropped,
            "notes": result.notes,
            "invalid": result.invalid,
        }
        print_json({"apiVersion": "v1", "kind": "List", "items": result.objects, **report})
    else:
        print(as_yaml(result.objects), end="")
    warn(*(f"note: {each}" for each in result.notes))
    warn(*(f"not carried over: {each}" for each in result.dropped))
    warn(*(f"invalid: {each}" for each in result.invalid))
    warn(*(f"error: {each}" for each in result.problems))
    raise typer.Exit(1 if result.problems or (strict and (result.dropped or result.invalid)) else 0)


def _pairs(option: str, given: list[str] | None, value_type: object) -> Iterator[tuple[str, str]]:
    for text in given or ():
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise InvalidField(option, f"needs two names with = between them (got {text!r:.40})")
        yield key, check_value(option, value_type, value)
