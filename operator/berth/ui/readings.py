"""One reading serves every open page, so that their number doesn't load the API server."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

# Reading takes at most a fifth of the time.
_REST_PER_SECOND_OF_READING = 4


class Reading(NamedTuple, Generic[T]):
    value: T
    # Monotonic times. It is handed out again until the second.
    began: float
    expires: float


class Readings(Generic[T]):
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Reading[T]]] = {}
        self._took: dict[Hashable, float] = {}

    async def get(
        self, key: Hashable, read: Callable[[], Awaitable[T]], least_rest: float, *, fresh: bool = False
    ) -> Reading[T]:
        """A `fresh` one begins after this call. A failure reaches all who wait for it, and is not kept."""
        since = time.monotonic() if fresh else -math.inf
        while True:
            self._tasks = {each: task for each, task in self._tasks.items() if not _is_over(task)}
            if key not in self._tasks:
                self._tasks[key] = asyncio.create_task(self._read(key, read, least_rest))
            # A page that is closed must not end the reading for the others.
            reading = await asyncio.shield(task := self._tasks[key])
            if reading.began >= since:
                return reading
            if self._tasks.get(key) is task:
                del self._tasks[key]

    async def _read(self, key: Hashable, read: Callable[[], Awaitable[T]], least_rest: float) -> Reading[T]:
        reading = await timed(read, least_rest, self._took.get(key, math.inf))
        self._took[key] = time.monotonic() - reading.began
        return reading


async def timed(
    read: Callable[[], Awaitable[T]], least_rest: float = 0, took_before: float = math.inf
) -> Reading[T]:
    """A reading that alone was slow met a stall, and the page must not stay stale for long after that."""
    began = time.monotonic()
    value = await read()
    ended = time.monotonic()
    cost = min(ended - began, took_before)
    return Reading(value, began, ended + max(least_rest, cost * _REST_PER_SECOND_OF_READING))


def _is_over(task: asyncio.Task[Reading[T]]) -> bool:
    if not task.done():
        return False
    return task.cancelled() or task.exception() is not None or task.result().expires <= time.monotonic()
