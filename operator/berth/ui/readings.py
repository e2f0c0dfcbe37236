"""One reading serves every open page, so that their number doesn't load the API server."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

# Reading takes at most a fifth of the time.
_REST_PER_SECOND_OF_READING = 4


class Reading(NamedTuple, Generic[T]):
    value: T
    # A monotonic time, until which it is handed out again.
    expires: float


class Readings(Generic[T]):
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Reading[T]]] = {}

    async def get(self, key: Hashable, read: Callable[[], Awaitable[T]], least_rest: float) -> Reading[T]:
        """A failure reaches all who wait for it, and is not kept."""
        self._tasks = {each: task for each, task in self._tasks.items() if not _is_over(task)}
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._timed(read, least_rest))
        # A page that is closed must not end the reading for the others.
        return await asyncio.shield(self._tasks[key])

    async def _timed(self, read: Callable[[], Awaitable[T]], least_rest: float) -> Reading[T]:
        began = time.monotonic()
        value = await read()
        ended = time.monotonic()
        return Reading(value, ended + max(least_rest, (ended - began) * _REST_PER_SECOND_OF_READING))


def _is_over(task: asyncio.Task[Reading[T]]) -> bool:
    if not task.done():
        return False
    return task.cancelled() or task.exception() is not None or task.result().expires <= time.monotonic()
