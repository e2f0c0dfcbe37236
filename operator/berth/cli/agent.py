"""`berth agent`."""

import asyncio
import re
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from berth.api.cpusets import parse_cpuset
from berth.cli.logs import LogFormat, configure_logging
from berth.cli.options import Context, Kubeconfig
from berth.cli.signals import until_signalled
from berth.cluster.client import Target
from berth.cluster.served import checked_names
from berth.errors import BerthError, InvalidField


class Delivery(StrEnum):
    AUTO = "auto"
    ENVIRONMENT = "environment"


def agent(
    node_name: Annotated[str, typer.Option(envvar="NODE_NAME", help="The node that it runs on.")],
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(help="Trust the allocations of this scheduler's pods. Repeatable; by default berth."),
    ] = None,
    opt_in_label: Annotated[
        str | None,
        typer.Option(
            help="Serve only while the node has this label set to true, and hand the node back when it goes."
        ),
    ] = None,
    guard_library: Annotated[
        Path | None,
        typer.Option(help="libberthguard.so. Without it, shares are served only where isolation is off."),
    ] = None,
    forbid_isolation_off: Annotated[
        bool,
        typer.Option(
            "--forbid-isolation-off", help="Enforce the limit even if a claim says isolation: false."
        ),
    ] = False,
    cdi_kind: Annotated[
        str | None,
        typer.Option(help="Pass cards as CDI devices of this kind, such as nvidia.com/gpu."),
    ] = None,
    delivery: Annotated[
        Delivery,
        typer.Option(help="How cards reach containers: as the node calls for, or by NVIDIA_VISIBLE_DEVICES."),
    ] = Delivery.AUTO,
    driver_dir: Annotated[
        Path, typer.Option(help="The host's driver, for containers on a node without NVIDIA's runtime.")
    ] = Path("/home/kubernetes/bin/nvidia"),
    reserved_cpus: Annotated[str, typer.Option(help="CPUs that no pod is pinned to, such as 0-1,32.")] = "",
    kubelet_dir: Annotated[Path, typer.Option(help="The kubelet's root directory.")] = Path(
        "/var/lib/kubelet"
    ),
    runtime_socket: Annotated[Path, typer.Option(help="The container runtime's CRI socket.")] = Path(
        "/run/containerd/containerd.sock"
    ),
    state_dir: Annotated[
        Path,
        typer.Option(help="For its records and the guard's files. The host must have it at the same path."),
    ] = Path("/var/lib/berth"),
    host_root: Annotated[Path, typer.Option(help="Where the host's /dev, /etc and /run are.")] = Path("/"),
    sysfs: Annotated[Path, typer.Option(help="Where the host's /sys is.")] = Path("/sys"),
    proc: Annotated[Path, typer.Option(help="Where the host's /proc is.")] = Path("/proc"),
    sample_seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="How often use is measured.")] = 10,
    idle_seconds: Annotated[
        float,
        typer.Option(min=1, max=3600, help="A pod is reported once idle this long, and again as often."),
    ] = 300,
    metrics_port: Annotated[
        int, typer.Option(min=0, max=65535, help="For metrics and probes; 0 is off.")
    ] = 9401,
    metrics_host: Annotated[str, typer.Option(help="The address on which to serve it.")] = "127.0.0.1",
) -> None:
    """Run the node agent: report this node's cards and cores, and give containers theirs."""
    try:
        from berth.agent.daemon import Options, run_agent
        from berth.agent.routes import Routing
    except ModuleNotFoundError as error:
        raise BerthError(f"the agent needs {error.name}: pip install 'berth-scheduler[agent]'") from None
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", node_name):
        raise InvalidField("--node-name", f"is not a node's name (got {node_name!r:.70})")
    if opt_in_label is not None and not re.fullmatch(r"[\w./-]+", opt_in_label):
        raise InvalidField("--opt-in-label", f"must be a label's key alone (got {opt_in_label!r:.70})")
    if cdi_kind is not None and not re.fullmatch(r"[\w.-]+/[\w.-]+", cdi_kind):
        raise InvalidField("--cdi-kind", f"must be vendor/class, as in nvidia.com/gpu (got {cdi_kind!r:.70})")
    if cdi_kind is not None and delivery is not Delivery.AUTO:
        raise InvalidField("--cdi-kind", f"can't be given with --delivery={delivery}")
    if guard_library is not None and not guard_library.is_file():
        raise InvalidField("--guard-library", f"{guard_library} is not a file")
    try:
        reserved = parse_cpuset(reserved_cpus)
    except ValueError as error:
        raise InvalidField("--reserved-cpus", str(error)) from None
    options = Options(
        target=Target(kubeconfig, context),
        node=node_name,
        scheduler_names=checked_names(scheduler_name),
        opt_in_label=opt_in_label,
        kubelet_dir=kubelet_dir.absolute(),
        runtime_socket=runtime_socket.absolute(),
        state_dir=state_dir.absolute(),
        sysfs=sysfs,
        proc=proc,
        reserved_cpus=reserved,
        guard_library=guard_library and guard_library.absolute(),
        claims_may_opt_out=not forbid_isolation_off,
        routing=Routing(
            host_root=host_root,
            driver_dir=driver_dir.absolute(),
            cdi_kind=cdi_kind,
            by_environment=delivery is Delivery.ENVIRONMENT,
        ),
        sample_seconds=sample_seconds,
        idle_seconds=idle_seconds,
        metrics_host=metrics_host,
        metrics_port=metrics_port,
    )
    configure_logging(LogFormat.TEXT)
    asyncio.run(until_signalled(partial(run_agent, options)))
