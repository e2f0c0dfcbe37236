"""Running the agent's steps again and again, whatever one of them raises."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

import grpc

from berth.errors import BerthError

SHORTEST_PAUSE = 0.1

log = logging.getLogger(__name__)


async def until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(SHORTEST_PAUSE)


async def repeat(
    step: Callable[[], Awaitable[None]], seconds: float, wake: asyncio.Event | None = None
) -> NoReturn:
    wake = wake or asyncio.Event()
    trouble = ""
    while True:
        wake.clear()
        try:
            await step()
            trouble = ""
        except (BerthError, OSError, grpc.aio.AioRpcError) as error:
            text = str(error.details() if isinstance(error, grpc.aio.AioRpcError) else error)
            if text != trouble:
                log.warning("Will try again: %s", text)
            trouble = text
        except Exception as error:
            # A fault in one loop must not take the device plugin down with it.
            if repr(error) != trouble:
                log.exception("Will try again after an unexpected error")
            trouble = repr(error)
        # However often it is woken: the kubelet limits calls to PodResources, which `Allocate` needs.
        await asyncio.sleep(SHORTEST_PAUSE)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds - SHORTEST_PAUSE):
                await wake.wait()
