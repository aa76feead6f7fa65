"""Installed outside the checkout, as a stranger would. These fetch from the package index."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git clone"),
]


def run(*command, cwd=None, code=0):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == code, result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_carries_every_file_of_the_six_packages(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    tracked = run("git", "ls-files", "provisioner", "backends", cwd=ROOT).split()
    assert {name.removeprefix("backends/") for name in tracked} <= names
    assert sum(name.endswith("/py.typed") for name in names) == 6
    assert {f"provisioner_{cloud}/catalog.json" for cloud in ("nebius", "aws", "gcp")} <= names
    assert "provisioner/store/migrations/env.py" in names
    assert not [name for name in names if name.startswith(("backends/", "tests/"))]


@pytest.mark.parametrize(
    ("source", "extras", "sdks"),
    [
        ("wheel", "[all]", "boto3, nebius, psycopg, google.cloud.compute_v1"),
        ("git", "[aws]", "boto3"),
    ],
)
def test_it_runs_the_demo_without_and_with_extras(source, extras, sdks, wheel, tmp_path, home):
    url = wheel.as_uri() if source == "wheel" else f"git+file://localhost{quote(str(ROOT))}"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python, provision = tmp_path / "env/bin/python", tmp_path / "env/bin/provision"
    demo = shutil.copy(ROOT / "fleets" / "h100-cluster.yaml", tmp_path)

    def install_and_run_the_demo(extras):
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
        run(*pip, "-c", ROOT / "constraints.txt", f"fleet-provisioner{extras} @ {url}")
        assert "is ready: 8 nodes" in run(provision, demo, "--simulate", "-y", cwd=tmp_path)
        assert "is gone" in run(provision, "down", "h100-cluster", "--simulate", "-y", cwd=tmp_path)

    install_and_run_the_demo("")
    run(provision, "init", cwd=tmp_path)
    assert "add 2 nodes" in run(provision, "plan", "fleet.yaml", "--simulate", cwd=tmp_path)
    (home / "config.yaml").write_text("backends: {aws: {regions: [us-east-1]}}")
    assert "pip install '.[aws]'" in run(provision, "plan", demo, cwd=tmp_path, code=2)
    (home / "config.yaml").unlink()
    install_and_run_the_demo(extras)
    run(python, "-c", f"import {sdks}", cwd=tmp_path)
