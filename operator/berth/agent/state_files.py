"""The agent's state directory, and writing a file so that no reader or crash meets half of it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from berth.errors import BerthError


def write_whole(file: Path, content: bytes, *, mode: int | None = None, durable: bool = False) -> None:
    """A `durable` one also outlives a loss of power. A runtime that reads CDI specs skips the draft."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".new")
    with draft.open("wb") as opened:
        opened.write(content)
        if durable:
            opened.flush()
            os.fsync(opened.fileno())
    if mode is not None:
        draft.chmod(mode)
    draft.replace(file)


@contextmanager
def sole_agent(state_dir: Path) -> Iterator[None]:
    try:
        # The guard's files inside are open to any container's user, so the way to them must not be.
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The kubelet makes a missing host path open to all.
        state_dir.chmod(0o700)
        lock = (state_dir / "agent.lock").open("w")
    except OSError as error:
        raise BerthError(f"--state-dir: cannot write to {state_dir}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BerthError(f"--state-dir: another agent is running with {state_dir}") from None
        yield
