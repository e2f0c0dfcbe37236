"""`berth sandbox`: a local cluster to try Berth on."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
import yaml

from berth.api import names
from berth.api.gpu_models import model_name
from berth.api.quantity import MIB, parse_amount
from berth.cli.config import load_config
from berth.errors import BerthError, InvalidField
from berth.sandbox import background
from berth.sandbox.binaries import KUBERNETES_VERSIONS, VERSION_VARIABLE, ensure_binaries, kubernetes_version
from berth.sandbox.blocking import BlockingClient
from berth.sandbox.examples import load_examples
from berth.sandbox.nodes import Manifest
from berth.sandbox.pasted_nodes import pasted_node
from berth.sandbox.process import exit_on_signals
from berth.sandbox.tenants import admit_tenant, as_tenant
from berth.sandbox.topology import parse_lscpu, parse_topo, read_paste

app = typer.Typer(help="A real local control plane with simulated nodes.", no_args_is_help=True)

Directory = Annotated[
    Path | None,
    typer.Option(
        "--dir",
        envvar="BERTH_SANDBOX_DIR",
        help="Where its data, logs and kubeconfig live.",
        show_default="~/.local/state/berth/sandbox",
    ),
]
Topology = Annotated[
    Path | None, typer.Option(help="Add a node like the machine whose `nvidia-smi topo -m` is in this file.")
]
Lscpu = Annotated[Path | None, typer.Option(help="A file with that machine's `lscpu -p` or `lscpu -e`.")]
Model = Annotated[str, typer.Option(help="The model of that machine's cards.")]
CardMemory = Annotated[str, typer.Option(help="The memory of each of its cards.")]
Kubernetes = Annotated[
    str,
    typer.Option(
        metavar="VERSION",
        envvar=VERSION_VARIABLE,
        help=f"One of {', '.join(KUBERNETES_VERSIONS)}, or its first two numbers.",
    ),
]


@app.command()
def up(
    directory: Directory = None,
    topology: Topology = None,
    lscpu: Lscpu = None,
    model: Model = "V100",
    card_memory: CardMemory = "32Gi",
    kubernetes: Kubernetes = KUBERNETES_VERSIONS[-1],
    config: Annotated[Path | None, typer.Option(help="The operator's settings, as for berth run.")] = None,
) -> None:
    """Start a sandbox with Berth in it, and leave it running."""
    load_config(config)
    place, version = _resolve(directory), kubernetes_version(kubernetes)
    pasted = _pasted("pasted-1", topology, lscpu, model, card_memory) if topology or lscpu else None
    examples = next(load_examples()).path.parent
    typer.echo(f"Starting etcd, Kubernetes {version} and Berth", err=True)
    with exit_on_signals():
        background.bring_up(place, version, ["--config", str(config.resolve())] if config else [])
    if pasted:
        _create(place, pasted)
    where = f" --dir {shlex.quote(str(place))}" if directory else ""
    typer.echo(
        f"The sandbox is running, with its logs in {place}. To use it:\n\n"
        f"  export KUBECONFIG={shlex.quote(str(place / 'kubeconfig'))}\n"
        f'  export PATH="$PATH":{shlex.quote(str(ensure_binaries(version)))}\n'
        f"  kubectl get nodes\n"
        f"  kubectl apply -f {shlex.quote(str(examples))}\n"
        f"  berth top\n\n"
        f"To see it in a browser: berth ui --kubeconfig {shlex.quote(str(place / 'kubeconfig'))}\n"
        f"To remove it: berth sandbox down{where}"
    )


@app.command()
def add_node(
    name: str,
    directory: Directory = None,
    topology: Topology = None,
    lscpu: Lscpu = None,
    model: Model = "V100",
    card_memory: CardMemory = "32Gi",
) -> None:
    """Add a node with a real machine's links and cores to a running sandbox."""
    place = _resolve(directory)
    if not (topology or lscpu):
        raise BerthError("describe the node with --topology, --lscpu or both")
    node = _pasted(name, topology, lscpu, model, card_memory)
    _create(place, node)


@app.command()
def kubeconfig(
    tenant: Annotated[
        str | None,
        typer.Option(metavar="NAMESPACE", help="For a user with only `edit` there. It is made if missing."),
    ] = None,
    directory: Directory = None,
) -> None:
    """Print a running sandbox's kubeconfig: the administrator's, or a tenant's."""
    path = _kubeconfig(_resolve(directory))
    config = yaml.safe_load(path.read_bytes())
    if tenant is not None:
        with closing(BlockingClient(path)) as client:
            config = as_tenant(config, tenant, admit_tenant(client, tenant))
    typer.echo(yaml.safe_dump(config), nl=False)


@app.command()
def down(directory: Directory = None) -> None:
    """Stop the sandbox and delete its data."""
    place = _resolve(directory)
    typer.echo(f"Removed the sandbox in {place}" if background.take_down(place) else f"No sandbox in {place}")


def _pasted(name: str, topology: Path | None, lscpu: Path | None, model: str, card_memory: str) -> Manifest:
    try:
        size = parse_amount("memory", card_memory)
    except ValueError as error:
        raise InvalidField("--card-memory", str(error)) from None
    if not MIB <= size <= MIB << 30:
        raise InvalidField("--card-memory", f"is {card_memory}; give a size such as 80Gi")
    cards = parse_topo(read_paste(topology), str(topology)) if topology else None
    cpus = parse_lscpu(read_paste(lscpu), str(lscpu)) if lscpu else ()
    return pasted_node(name, cards, cpus, model=model_name(model), card_memory=card_memory)


def _create(place: Path, node: Manifest) -> None:
    with closing(BlockingClient(_kubeconfig(place))) as client:
        client(client.api.create("/api/v1/nodes", node))
    has = node["status"]["allocatable"]
    typer.echo(
        f"Added node {node['metadata']['name']} with {has.get(names.GPU, 0)} cards and {has['cpu']} CPUs"
    )


def _kubeconfig(place: Path) -> Path:
    if not (place / background.OWNER_FILE).is_file():
        raise BerthError(f"no sandbox in {place}; `berth sandbox up` starts one")
    return place / "kubeconfig"


def _resolve(directory: Path | None) -> Path:
    return (directory or background.default_directory()).expanduser().resolve()
