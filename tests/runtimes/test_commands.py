"""The commands, on a simulated fleet."""

import pytest
import yaml

from tests.support.cli import invoke

FLEET = "{type: fleet, name: train, nodes: 2, placement: cluster, resources: {gpu: 'H100:8'}}"


@pytest.fixture(autouse=True)
def fleet(tmp_path):
    (file := tmp_path / "fleet.yaml").write_text(FLEET)
    assert invoke(file, "-y", "--simulate").code == 0


def test_a_simulated_fleet_exports(tmp_path):
    run = invoke("export", "train", "volcano", "--simulate", "--", "train.py", "--json")
    _, job = yaml.safe_load_all(run.out)
    [container] = job["spec"]["tasks"][0]["template"]["spec"]["containers"]
    assert container["args"] == ["train.py", "--json"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 8

    assert "Host train-1\n" in invoke("export", "train", "ssh-config", "--simulate").out

    folder = tmp_path / "etc/slurm"
    files = invoke("export", "train", "slurm", "--simulate", "--json", "-o", folder).json["files"]
    assert {file.name: file.read_text() for file in folder.iterdir()} == files
    assert "# ==> gres.conf <==\nNodeName=" in invoke("export", "train", "slurm", "--simulate").out


def test_bad_input_is_named(tmp_path):
    for args, message in [
        (["start", "train", "spark"], "'spark' is not one of"),
        (["start", "train", "ray", "--timeout", "soon"], "timeout: expected"),
        (["start", "train", "ray"], "are simulated, and run nothing"),
        (["stop", "nobody", "ray"], "nobody"),
        (["run", "train"], "Missing argument"),
        (["export", "train", "hostfile", "--model", "m"], "hostfile takes no model"),
        (["export", "train", "vllm", "--rdma-resource", "a/b=" + "9" * 5000], "not a resource"),
        (["export", "train", "hostfile", "-o", tmp_path / "fleet.yaml/x"], "Cannot write to"),
    ]:
        run = invoke(*args, "--simulate", "--json")
        assert (run.code, message in run.json["error"]["message"]) == (2, True), run.err
