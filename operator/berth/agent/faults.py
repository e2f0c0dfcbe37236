"""Keeping a failed card out until an administrator clears it from `berth.dev/disabled-gpus`.

A fault goes to the disk first, so that neither a crash nor an absent API server loses it.
"""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from berth.agent.publisher import OwnNode, read_node
from berth.agent.state_files import write_whole
from berth.api import names
from berth.api.disabled_gpus import LISTED, disabled_cards
from berth.api.inventory import Card
from berth.api.text import comma_separated
from berth.cluster.client import Api, suppress_status

log = logging.getLogger(__name__)


class _Fault(Struct, frozen=True):
    cause: str
    # The uid of the Node whose annotation took it. A Node that was made again has lost it, not cleared it.
    listed_on: str = ""


class Faults:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._by_uuid: dict[str, _Fault] = {}
        try:
            self._by_uuid = msgspec.json.decode(file.read_bytes(), type=dict[str, _Fault])
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("Cannot read %s, and will go by %s alone: %s", file, names.DISABLED_GPUS, error)

    def add(self, causes: Mapping[str, str]) -> None:
        if new := {uuid: _Fault(cause) for uuid, cause in causes.items() if uuid not in self._by_uuid}:
            self._by_uuid |= new
            self._save()

    def applied(self, cards: Sequence[Card], node: OwnNode) -> tuple[Card, ...]:
        disabled = disabled_cards(_annotation(node), cards)
        causes = dict.fromkeys(disabled, LISTED)
        causes |= {uuid: fault.cause for uuid, fault in self._by_uuid.items()}
        return tuple(
            structs.replace(card, healthy=False, fault=causes[card.uuid]) if card.uuid in causes else card
            for card in cards
        )

    async def reconcile(self, api: Api, node: OwnNode) -> None:
        """Adds new faults to the annotation, and forgets those that were cleared from it."""
        if all(
            fault.listed_on == node.metadata.uid and _lists(node, uuid)
            for uuid, fault in self._by_uuid.items()
        ):
            return
        while True:
            with suppress_status(HTTPStatus.CONFLICT):
                # The watch may not have the agent's own last write yet, which would look like a clearing.
                await self._settle(api, await read_node(api, node.metadata.name))
                return

    async def _settle(self, api: Api, node: OwnNode) -> None:
        uid, faults = node.metadata.uid, dict(self._by_uuid)
        absent = [uuid for uuid in faults if not _lists(node, uuid)]
        cleared = [uuid for uuid in absent if faults[uuid].listed_on == uid]
        if new := [uuid for uuid in absent if uuid not in cleared]:
            text = ",".join(filter(None, [_annotation(node), *new]))
            # With the version, an edit made meanwhile fails this write instead of being lost.
            metadata = {
                "resourceVersion": node.metadata.resource_version,
                "annotations": {names.DISABLED_GPUS: text},
            }
            await api.patch(f"/api/v1/nodes/{node.metadata.name}", {"metadata": metadata})
        for uuid, fault in faults.items():
            if uuid in cleared:
                del self._by_uuid[uuid]
                log.info("Card %s was cleared from %s", uuid, names.DISABLED_GPUS)
            else:
                self._by_uuid[uuid] = _Fault(fault.cause, uid)
        self._save()

    def _save(self) -> None:
        try:
            # A card's fault often takes the machine down with it.
            write_whole(self._file, msgspec.json.encode(self._by_uuid), durable=True)
        except OSError as error:
            log.warning("Cannot write %s: %s", self._file, error)


def _annotation(node: OwnNode) -> str:
    return node.metadata.annotations.get(names.DISABLED_GPUS, "")


def _lists(node: OwnNode, uuid: str) -> bool:
    """By UUID alone, since an index may name another card after a reboot."""
    return uuid.lower() in comma_separated(_annotation(node).lower())
