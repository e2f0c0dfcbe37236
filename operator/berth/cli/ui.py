"""`berth ui`: the cluster, the queues' future and why, in a browser."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Final

import typer

from berth.cli.config import load_config
from berth.cli.options import Context, Kubeconfig
from berth.cli.printing import warn
from berth.cli.signals import until_signalled
from berth.cli.snapshot import ConfigFile, SnapshotFile, rules_of
from berth.cli.ui_form import draft
from berth.cluster.client import Target, connect
from berth.errors import BerthError
from berth.reports.saved import SavedApi
from berth.ui.page import exported
from berth.ui.server import Site, serving
from berth.ui.source import Source
from berth.whatif.snapshot import Snapshot, read_snapshot

PORT: Final = 8470


def ui(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1. 0 takes any free one.")
    ] = PORT,
    snapshot: SnapshotFile = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the cluster, queues and quotas as one page.")
    ] = None,
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the cluster, the queues' future and why in a browser, with your own rights. It changes nothing."""
    if snapshot and export and export.resolve() == snapshot.resolve():
        raise typer.BadParameter("would overwrite the snapshot", param_hint="--export")
    load_config(config)
    saved = read_snapshot(snapshot) if snapshot else None
    source = _source(Target(kubeconfig, context), saved, snapshot.name if snapshot else "", config)
    if export:
        _write(export, asyncio.run(_export(source)))
        return
    asyncio.run(until_signalled(partial(_serve, source, port)))


@asynccontextmanager
async def _source(
    target: Target, saved: Snapshot | None, file: str, config: Path | None
) -> AsyncIterator[Source]:
    rules = partial(rules_of, config=config)
    kubeconfig = target.kubeconfig and target.kubeconfig.absolute()
    given = (("--kubeconfig", kubeconfig), ("--context", target.context))
    flags = [word for flag, value in given if value for word in (flag, str(value))]
    if saved:
        yield Source(SavedApi(saved), file, rules, saved, flags)
        return
    async with connect(target) as api:
        yield Source(api, target.context or api.server, rules, flags=flags)


async def _export(opening: AbstractAsyncContextManager[Source]) -> str:
    async with opening as source:
        return await exported(source)


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, "utf-8")
    except OSError as error:
        raise BerthError(f"{path} can't be written: {error.strerror}") from None


async def _serve(opening: AbstractAsyncContextManager[Source], port: int, stop: asyncio.Event) -> None:
    async with opening as source, serving(Site(source, draft), port, secrets.token_urlsafe(24)) as address:
        print(address, flush=True)
        warn("Open that address, and keep it to yourself: it reads with your rights. Ctrl-C ends it.")
        await stop.wait()
