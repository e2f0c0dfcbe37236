import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_configure():
    """No test, and no process that one starts, may fall back on the developer's own cluster."""
    os.environ["KUBECONFIG"] = "/nonexistent/kubeconfig"
    os.environ.pop("KUBERNETES_SERVICE_HOST", None)


@pytest.fixture(scope="session")
def shared_data():
    """The directory of outside traces and manifests, which lies beside the checkout."""
    if not SHARED_DATA.is_dir():
        refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        refuse(f"{SHARED_DATA} is absent")
    return SHARED_DATA


@pytest.fixture
def no_estimates(monkeypatch):
    """For long histories that read no estimate, and would spend much of their time on them."""
    monkeypatch.setattr("berth.placement.queues.estimates.Estimator.steps", lambda *_: iter(()))
