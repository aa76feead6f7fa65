"""What holds for every test: a scratch home, no credentials, and no way off this machine."""

import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import guard

SHARED = Path(__file__).resolve().parents[2] / "shared"
FAST_DISK = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
_CREDENTIAL_PREFIXES = ("AWS_", "NEBIUS_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_", "SLURM_", "XDG_")

for name in list(os.environ):
    if name.startswith((*_CREDENTIAL_PREFIXES, "PROVISIONER_", "SSH_AUTH_SOCK")):
        del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="True")
sys.addaudithook(guard.refuse_other_addresses)
# The SDKs hold a million objects, and the collector would walk them again and again.
gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """PROVISIONER_HOME, inside a scratch HOME."""
    user = tmp_path_factory.mktemp("home")
    home = user / "provisioner"
    home.mkdir()
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("PROVISIONER_HOME", str(home))
    return home


@pytest.fixture
def fast_disk():
    """A scratch folder in memory where there is one, for tests that commit many thousand times."""
    with tempfile.TemporaryDirectory(dir=FAST_DISK) as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def shared():
    """The folder of real files written by others, which is not part of this repository."""
    if not SHARED.is_dir():
        pytest.skip("needs the sample files in ../shared")
    return SHARED


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure: {report.longrepr}"
    return report
