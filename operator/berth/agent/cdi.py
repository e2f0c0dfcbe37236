"""Reading the host's CDI specs, and making one with a device for each card."""

import logging
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Final

import msgspec
import yaml
from msgspec import Struct

from berth.agent.state_files import write_whole

# The GPU Operator's, for its own pods. Its one device is `all`.
MANAGEMENT_KIND: Final = "management.nvidia.com/gpu"
NVIDIA_KIND: Final = "nvidia.com/gpu"
OWN_KIND: Final = "berth.dev/gpu"
CONTROL_NODES: Final = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")
# From the host's root, by the names that a runtime may have for them. The later one wins.
FOLDERS: Final = {"/etc/cdi": "etc/cdi", "/run/cdi": "run/cdi", "/var/run/cdi": "run/cdi"}
_OWN_FILE = "run/cdi/berth.dev-gpu.json"
_DRIVER_LIBRARY = re.compile(r"/lib(?:cuda|nvidia-ml)\.so\.(\d+\.[\d.]+)$")

Edits = dict[str, list[Any] | dict[str, Any] | None]

log = logging.getLogger(__name__)


class Device(Struct, frozen=True, rename="camel"):
    name: str
    container_edits: Edits = {}


class Spec(Struct, frozen=True, rename="camel"):
    cdi_version: str
    kind: str
    devices: tuple[Device, ...]
    container_edits: Edits = {}

    def driver_versions(self) -> set[str]:
        """A spec names the driver's libraries by version, so it is stale after an upgrade."""
        paths = (str(mount.get("hostPath")) for mount in _entries(self.container_edits, "mounts"))
        return {found[1] for path in paths if (found := _DRIVER_LIBRARY.search(path))}


def read_specs(host_root: Path) -> list[Spec]:
    specs = []
    for folder in dict.fromkeys(FOLDERS.values()):
        for file in sorted((host_root / folder).glob("*")):
            if file.suffix in (".json", ".yaml") and file.is_file():
                specs.append(_parse(file, file.read_bytes()))
    return [spec for spec in specs if spec]


def serving(specs: Collection[Spec], kind: str, name: str) -> Spec | None:
    """The spec that the runtime would take this device from."""
    found = [spec for spec in specs if spec.kind == kind and any(each.name == name for each in spec.devices)]
    return found[-1] if found else None


def by_card(management: Spec, minors: Mapping[str, int | None]) -> Spec:
    """The same libraries and hooks, and of the device nodes only a card's own and the driver's."""
    nodes = {
        node.get("path"): node
        for edits in (management.container_edits, *(each.container_edits for each in management.devices))
        for node in _entries(edits, "deviceNodes")
    }
    devices = tuple(
        Device(uuid, {"deviceNodes": [nodes[path]]})
        for uuid, minor in minors.items()
        if (path := f"/dev/nvidia{minor}") in nodes
    )
    control = [nodes[path] for path in CONTROL_NODES if path in nodes]
    return Spec(
        management.cdi_version, OWN_KIND, devices, management.container_edits | {"deviceNodes": control}
    )


def install(spec: Spec, host_root: Path) -> None:
    file, content = host_root / _OWN_FILE, msgspec.json.encode(spec)
    if not file.exists() or file.read_bytes() != content:
        write_whole(file, content)


def _entries(edits: Edits, key: str) -> list[dict[str, Any]]:
    return [entry for entry in edits.get(key) or () if isinstance(entry, dict)]


@lru_cache(maxsize=64)
def _parse(file: Path, content: bytes) -> Spec | None:
    try:
        return msgspec.convert(yaml.safe_load(content), Spec)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        log.warning("%s is not a CDI spec: %s", file, error)
        return None
