"""A real etcd, API server and controller manager, private to one directory and to loopback."""

import base64
import secrets
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import yaml

from berth.cluster.client import ApiError, Json, Unreachable
from berth.sandbox import pki
from berth.sandbox.binaries import ensure_binaries
from berth.sandbox.blocking import BlockingClient
from berth.sandbox.process import LOOPBACK, Process, free_port

CLIENT_QPS = 5000
# The parts of Dynamic Resource Allocation that are alpha, and so off, in Kubernetes 1.34.
DRA_ALPHA_GATES = (
    "DRAPartitionableDevices",
    "DRAConsumableCapacity",
    "DRAExtendedResource",
    "DRADeviceTaints",
)

# etcd asks for no password, so it listens on sockets in the private directory, where no other user reaches.
# It wants them named host:port.
_ETCD_CLIENTS = "unix://localhost:2379"
_ETCD_PEERS = "unix://localhost:2380"


class ControlPlane:
    """Runs for the length of a `with` block. Everything that it writes is under `directory`."""

    client: BlockingClient

    def __init__(
        self,
        directory: Path,
        api_server_flags: Sequence[str] = (),
        kubernetes: str | None = None,
        feature_gates: Sequence[str] = (),
    ) -> None:
        self.directory = directory.absolute()
        self.kubeconfig = self.directory / "kubeconfig"
        # Replace it to run operators with fewer rights.
        self.operator_kubeconfig = self.kubeconfig
        self.binaries = ensure_binaries(kubernetes)
        self.port = free_port()
        self.etcd = Process("etcd", self.directory)
        self.api_server = Process("kube-apiserver", self.directory)
        self.controller_manager = Process("kube-controller-manager", self.directory)
        self.kube_scheduler = Process("kube-scheduler", self.directory)
        self.kubelets = Process("kubelets", self.directory)
        self._gate_flags = [f"--feature-gates={gate}=true" for gate in feature_gates]
        self._api_server_flags = [*api_server_flags, *self._gate_flags]
        if "DRADeviceTaints" in feature_gates:
            # Without DeviceTaintRules to list, kube-scheduler would schedule nothing.
            self._api_server_flags.append("--runtime-config=resource.k8s.io/v1alpha3=true")
        self._certificate = b""
        self._cleanup = ExitStack()
        # What its certificate names besides loopback, for nodes in other networks.
        self.other_addresses: Sequence[str] = ()
        # Simulated nodes send no heartbeats, which for 5,000 of them would be 500 writes a second.
        self.node_grace = "8760h"

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            # The data is thrown away, so a graceful stop would only take longer.
            for each in (
                self.etcd,
                self.api_server,
                self.controller_manager,
                self.kube_scheduler,
                self.kubelets,
            ):
                cleanup.callback(each.kill)
            self._write_credentials()
            self.client = BlockingClient(self.kubeconfig)
            cleanup.callback(self.client.close)
            self._start_etcd()
            self.start_api_server()
            self._start_controller_manager()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def write_kubeconfig(self, path: Path, token: str) -> Path:
        """A kubeconfig for this cluster, such as one with a service account's token."""
        name = "berth-sandbox"
        cluster = {
            "server": f"https://{LOOPBACK}:{self.port}",
            "certificate-authority-data": base64.b64encode(self._certificate).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def start_api_server(self) -> None:
        self.api_server.start(
            [
                self.binaries / "kube-apiserver",
                f"--etcd-servers={_ETCD_CLIENTS}",
                f"--bind-address={LOOPBACK}",
                f"--advertise-address={LOOPBACK}",
                f"--secure-port={self.port}",
                "--endpoint-reconciler-type=none",
                "--tls-cert-file=apiserver/tls.crt",
                "--tls-private-key-file=apiserver/tls.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=Node,RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=apiserver/tls.crt",
                "--service-account-signing-key-file=apiserver/tls.key",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--allow-privileged=true",
                # Simulated nodes are born Ready; this spares each a taint and a write to remove it.
                "--disable-admission-plugins=TaintNodesByCondition",
                "--profiling=false",
                # This etcd is too old for it, and any watch without a version would fail, as Spark's do.
                "--feature-gates=WatchList=false",
                *self._api_server_flags,
            ]
        )
        self.api_server.wait_until(lambda: self._answers("/readyz"), self.etcd)

    def restart_api_server(self) -> None:
        """Crash it and start it again, at the same address and with the same data."""
        self.api_server.kill()
        self.start_api_server()

    def restart_controllers(self) -> None:
        """As when they lose their Lease with the API server."""
        self.controller_manager.kill()
        self._start_controller_manager()

    def start_kube_scheduler(self) -> None:
        """The stock scheduler, for pods that name no other. `kube_scheduler.kill()` ends it."""
        self.kube_scheduler.start([self.binaries / "kube-scheduler", *self._client_flags(), "--v=1"])

    def start_kubelets(self) -> None:
        self.kubelets.start([sys.executable, "-m", "berth.sandbox.kubelets", self.kubeconfig])

    def install_crds(self, manifests: list[Json]) -> None:
        for manifest in manifests:
            self.client(self.client.api.apply(manifest))
        self.api_server.wait_until(lambda: all(map(self._serves, manifests)))

    def wait_for_controllers(self, namespace: str = "default") -> None:
        """No pod is admitted until they have made the namespace's service account."""
        account = f"/api/v1/namespaces/{namespace}/serviceaccounts/default"
        self.controller_manager.wait_until(lambda: self._answers(account), self.api_server)

    def _write_credentials(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        self.directory.chmod(0o700)
        self._certificate = pki.write_serving_certificate(self.directory / "apiserver", *self.other_addresses)
        token = secrets.token_hex(24)
        (self.directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, token)

    def _start_etcd(self) -> None:
        self.etcd.start(
            [
                self.binaries / "etcd",
                "--data-dir=etcd",
                f"--listen-client-urls={_ETCD_CLIENTS}",
                f"--advertise-client-urls={_ETCD_CLIENTS}",
                f"--listen-peer-urls={_ETCD_PEERS}",
                f"--initial-advertise-peer-urls={_ETCD_PEERS}",
                f"--initial-cluster=default={_ETCD_PEERS}",
                "--unsafe-no-fsync",
                # A lone member still waits out one election before it serves.
                "--heartbeat-interval=20",
                "--election-timeout=100",
                "--logger=zap",
            ]
        )
        self.etcd.wait_until(lambda: "serving client traffic" in self.etcd.output())

    def _start_controller_manager(self) -> None:
        self.controller_manager.start(
            [
                self.binaries / "kube-controller-manager",
                *self._client_flags(),
                "--root-ca-file=apiserver/tls.crt",
                "--service-account-private-key-file=apiserver/tls.key",
                # It would otherwise create a directory under /usr.
                "--flex-volume-plugin-dir=flex-volumes",
                "--controllers=*,-ttl-controller",
                f"--node-monitor-grace-period={self.node_grace}",
            ]
        )

    def _client_flags(self) -> list[str]:
        return [
            f"--kubeconfig={self.kubeconfig}",
            f"--kube-api-qps={CLIENT_QPS}",
            f"--kube-api-burst={CLIENT_QPS}",
            "--leader-elect=false",
            "--secure-port=0",
            *self._gate_flags,
        ]

    def _answers(self, path: str) -> bool:
        try:
            self.client(self.client.api.request("GET", path, timeout=5))
        except (ApiError, Unreachable):
            return False
        return True

    def _serves(self, crd: Json) -> bool:
        spec = crd["spec"]
        api_version = f"{spec['group']}/{next(each['name'] for each in spec['versions'] if each['served'])}"
        try:
            path = self.client(self.client.api.path_of(api_version, spec["names"]["kind"]))
        except ApiError:
            return False
        return self._answers(path)
