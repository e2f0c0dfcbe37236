"""What each pod on this node was given, kept on disk so that it outlives the agent."""

import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from berth.agent.state_files import write_whole
from berth.api.allocation import Allocation, Grant

_FILE = "record.json"

log = logging.getLogger(__name__)


class Served(Struct, frozen=True):
    """The kubelet's devices for one container. They identify it later, and need not name its cards."""

    resource: str
    ids: frozenset[str]


class Record(Struct, frozen=True, kw_only=True):
    """Fixed when the kubelet first asks about the pod, so that later edits to the pod change nothing."""

    uid: str
    key: str
    allocation: Allocation = Allocation(version=1, containers={})
    # Memory in MiB and percent, by card UUID.
    charges: dict[str, tuple[int, int]] = {}
    # The scheduler didn't choose its cards, and learns them from the inventory.
    foreign: bool = False
    guarded: bool = False
    served: dict[str, Served] = {}
    # The containers with a share. Without admission, the kubelet calls for HAMi's by nvidia.com/gpu.
    sharing: tuple[str, ...] = ()
    # The containers that are clients of MPS.
    mps: tuple[str, ...] = ()
    # Set for a pod whose containers must never start.
    refusal: str = ""

    def grants(self, container: str) -> tuple[Grant, ...]:
        held = self.allocation.containers.get(container)
        return held.gpus if held else ()


class Ledger:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._records: dict[str, Record] = {}
        for file in sorted(directory.glob(f"*/{_FILE}")):
            try:
                record = msgspec.json.decode(file.read_bytes(), type=Record)
            except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
                log.warning("Cannot read %s, and will ask the kubelet instead: %s", file, error)
            else:
                self._records[record.uid] = record

    def __iter__(self) -> Iterator[Record]:
        return iter(list(self._records.values()))

    def get(self, uid: str) -> Record | None:
        return self._records.get(uid)

    def put(self, record: Record) -> None:
        write_whole(self._directory / record.uid / _FILE, msgspec.json.encode(record))
        self._records[record.uid] = record

    def remove(self, uid: str) -> None:
        del self._records[uid]
        shutil.rmtree(self._directory / uid, ignore_errors=True)

    def container_dir(self, uid: str, container: str) -> Path:
        """For the guard's files. It goes when the record does."""
        return self._directory / uid / "containers" / container
