"""`berth wait`: a workload's progress, and its outcome as the exit status."""

import asyncio
from typing import Annotated, Final

import typer

from berth.cli.options import Context, Kubeconfig
from berth.cli.printing import say, warn
from berth.cli.subjects import Named, OwnNamespace, duration_in, run_on
from berth.cli.waiting import Narrator, wait_for_end
from berth.cluster.client import Api, Target
from berth.why.subject import Subject

# As timeout(1) has it.
TIMED_OUT: Final = 124


def wait(
    words: Named,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"Exit {TIMED_OUT} after this long, such as 2h.")
    ] = None,
    namespace: OwnNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show a job's progress until it ends or is refused, and exit 0 if it succeeded, else 1."""
    seconds = None if timeout is None else duration_in("--timeout", timeout)

    async def status(api: Api, subject: Subject) -> int:
        try:
            return 0 if await asyncio.wait_for(wait_for_end(api, subject, Narrator(say)), seconds) else 1
        except TimeoutError:
            warn(f"berth: gave up on {subject} after {timeout}")
            return TIMED_OUT

    raise typer.Exit(run_on(Target(kubeconfig, context), words, namespace, status))
