"""The `berth` command, which is also installed as `kubectl-berth`."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Final, NamedTuple

import typer

from berth.cli.printing import warn
from berth.errors import BerthError

INTERRUPTED: Final = 130


class Command(NamedTuple):
    # "module:attribute" of a function or of a Typer app.
    target: str
    summary: str


# Only the command that runs is imported: the operator's libraries take a second to load.
COMMANDS: Final = {
    "run": Command("berth.cli.run:run", "Run the operator."),
    "answer": Command("berth.cli.answer:answer", "Answer the commands of users with one namespace."),
    "agent": Command("berth.cli.agent:agent", "Run the node agent."),
    "check-gpu": Command(
        "berth.cli.check_gpu:check_gpu", "Check discovery and the memory guard on a real GPU."
    ),
    "demo": Command("berth.cli.demo:demo", "Show Berth at work on a local control plane."),
    "sandbox": Command("berth.cli.sandbox:app", "Start or remove a local control plane."),
    "top": Command("berth.cli.top:top", "Show each node's cards and who holds them."),
    "ui": Command("berth.cli.ui:ui", "Show the cluster, the queues' future and why in a browser."),
    "queue": Command("berth.cli.queue:queue", "Show the job queues and who waits in them."),
    "quota": Command("berth.cli.quota:quota", "Show the quota tree: guaranteed, used, borrowed and waiting."),
    "usage": Command("berth.cli.usage:usage", "Report GPU-hours booked and used, and their cost."),
    "submit": Command("berth.cli.submit:submit", "Start a distributed training job."),
    "jobs": Command("berth.cli.jobs:jobs", "List waiting, running and recently ended jobs."),
    "logs": Command("berth.cli.job_logs:logs", "Print or follow the logs of all of a job's pods."),
    "wait": Command("berth.cli.wait:wait", "Wait for a job's end, and exit as it did."),
    "cancel": Command("berth.cli.cancel:cancel", "Delete a job, waiting or running."),
    "resubmit": Command("berth.cli.resubmit:resubmit", "Run a job again."),
    "why": Command("berth.cli.why:why", "Say why a workload waits, and what would start it."),
    "plan": Command("berth.cli.plan:plan", "Show what a change would start and evict."),
    "defrag": Command("berth.cli.defrag:defrag", "Show or make the moves that would free whole nodes."),
    "snapshot": Command("berth.cli.snapshot:snapshot", "Save the cluster for plan and why to use offline."),
    "convert": Command("berth.cli.convert:convert", "Rewrite other schedulers' manifests as Berth's."),
    "validate": Command("berth.cli.validate:validate", "Check manifests and the quota tree, offline."),
    "simulate": Command("berth.cli.simulate:app", "Replay a trace through the scheduler, offline."),
    "doctor": Command("berth.cli.doctor:doctor", "Check a cluster before or after installing Berth."),
    "uninstall": Command("berth.cli.uninstall:uninstall", "Hand back the jobs and nodes that Berth holds."),
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"berth {version('berth-scheduler')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A Kubernetes operator and scheduler for AI workloads."""


def _listed_only() -> None:
    """Stands in the help for a command that was not asked for."""


def _load(name: str) -> object:
    module, attribute = COMMANDS[name].target.split(":")
    try:
        return getattr(import_module(module), attribute)
    except ImportError as error:
        raise BerthError(f"the {name} command can't be loaded: {error}") from error


def build_app(chosen: str | None) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        # Typer's tracebacks can show locals, and those can hold a token.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name, command in COMMANDS.items():
        loaded = _load(name) if name == chosen else _listed_only
        if isinstance(loaded, typer.Typer):
            app.add_typer(loaded, name=name)
        elif callable(loaded):
            app.command(name, short_help=command.summary)(loaded)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    program = "kubectl berth" if Path(sys.argv[0]).stem == "kubectl-berth" else "berth"
    # No option before the command takes a value, so the first other word names the command.
    chosen = next((word for word in words if not word.startswith("-")), None)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not end a report.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app(chosen)(words, prog_name=program)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BerthError as error:
        warn(f"berth: {' '.join(str(error).splitlines())}")
        sys.exit(1)
