"""Turning a container's grants into its environment, mounts and devices."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from berth.agent.grants import Refusal
from berth.agent.guard import LIMITS_VARIABLE, guard_setup
from berth.agent.ledger import Ledger, Record
from berth.agent.mps import Mps
from berth.agent.routes import Route, Setup
from berth.agent.state_files import write_whole
from berth.api import names


def install_library(library: Path, state_dir: Path) -> Path:
    """A copy that the host can mount. Each build has its own, so an upgrade leaves running pods theirs."""
    content = library.read_bytes()
    copy = state_dir / f"libberthguard-{hashlib.sha256(content).hexdigest()[:16]}.so"
    if not copy.exists() or copy.read_bytes() != content:
        write_whole(copy, content, mode=0o755)
    return copy


@dataclass
class Delivery:
    ledger: Ledger
    guard_library: Path | None
    route: Route
    mps: Mps

    def prepare(self, record: Record, container: str) -> Setup:
        grants = record.grants(container)
        setup = self.route.setup([grant.uuid for grant in grants])
        env = setup.env
        if record.served[container].resource != names.GPU_SHARE and container not in record.sharing:
            return setup
        # An unguarded program can still keep to its share.
        env[LIMITS_VARIABLE] = ",".join(f"{grant.uuid}={grant.memory_mib}" for grant in grants)
        if grants[0].percent:
            env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = str(grants[0].percent)
        if container in record.mps:
            self.mps.connect(setup)
        if record.guarded:
            if self.guard_library is None:
                raise Refusal("its memory limit can't be enforced: the agent has no --guard-library")
            folder = self.ledger.container_dir(record.uid, container)
            guard = guard_setup(self.guard_library, folder, {each.uuid: each.memory_mib for each in grants})
            env.update(guard.env)
            setup.mounts.extend(guard.mounts)
        return setup
