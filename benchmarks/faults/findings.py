"""The promises, and the record of those that were broken."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

FAULTS_FILE: Final = "faults.log"


class Promise(StrEnum):
    NOT_OVERBOOKED = "nothing is overbooked"
    WHOLE_GANGS = "a gang runs whole"
    ROOM_KEPT = "a released job keeps its room"
    NO_FAILURE = "Berth makes no job fail"
    GUARANTEE = "a guarantee is kept"
    USEFUL_EVICTIONS = "every eviction starts something"
    NO_STARVING = "nobody starves"
    TRUTH = "what Berth says is true"


class Finding(NamedTuple):
    promise: Promise
    text: str

    def __str__(self) -> str:
        return f"Not so that {self.promise}: {self.text}"


def clock(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6]


class Journal:
    """The faults and the findings of a run, each said and stored as it comes."""

    def __init__(self, directory: Path, say: Callable[[str], None]) -> None:
        self._directory = directory
        self._say = say
        self.findings: list[str] = []

    def note(self, text: str) -> None:
        line = f"{clock(time.time())} {text}"
        with (self._directory / FAULTS_FILE).open("a") as file:
            print(line, file=file)
        self._say(line)

    def found(self, text: str, objects: object) -> None:
        self.findings.append(text)
        path = self._directory / f"finding-{len(self.findings)}.json"
        path.write_bytes(msgspec.json.encode({"finding": text, "objects": objects}))
        self.note(f"FINDING {len(self.findings)}: {text}")
