"""The exports, given to the real programs that they are for."""

import pytest
import yaml

from tests.lab import Lab, start_slurm
from tests.lab.slurm import PROGRAMS
from tests.manual.pages import blocks
from tests.runtimes.fleets import Fleet, needs
from tests.runtimes.rosters import CPU, cloud_roster, exported, exported_text

pytestmark = needs(*PROGRAMS, modules=["torch"])


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


def test_real_ssh_and_real_slurm_work_from_the_manuals_exports_of_the_users_own_hosts(lab):
    fleet = Fleet(lab, lab.add_hosts(3))
    for host in fleet.hosts:
        host.install("nvidia-smi", "echo 'NVIDIA H100, 81559'; echo 'NVIDIA H100, 81559'")
    fleet.apply()

    assert lab.follow("".join(blocks("docs/export.md", "sh"))) == "node2\n"

    assert lab.run("ssh", "-F", "ssh_config", "train", "hostname").stdout == "node0\n"
    assert lab.read("hostfile") == "".join(f"{host.address} slots=2\n" for host in fleet.hosts)
    assert lab.sh("ls k8s").split() == ["mpijob.yaml", "vllm.yaml", "volcano.yaml"]
    files = {file.name: file.read_text() for file in (lab.home / "slurm").iterdir()}
    start_slurm(lab, fleet.hosts, files, gpus=2)
    show = "echo $SLURMD_NODENAME $(hostname) $CUDA_VISIBLE_DEVICES"
    ran = lab.run("srun", "-N3", "--gres=gpu:2", "--switches=1", "sh", "-c", show)
    assert sorted(ran.stdout.splitlines()) == [f"train-{n} node{n} 0,1" for n in range(3)], (
        ran.stderr
    )


def test_real_slurm_starts_from_a_cloud_fleet_that_was_never_asked_its_host_names(lab, tmp_path):
    hosts = lab.add_hosts(2)
    switches = {0: ("spine", "left"), 1: ("spine", "right")}
    roster = cloud_roster(
        tmp_path, CPU.replace(cpus=1, memory_gb=1), ranks=[0, 1], switches=switches
    )
    members = [m.replace(private_ip=h.address) for m, h in zip(roster.hosts, hosts, strict=True)]
    for rank, host in enumerate(hosts):
        host.install("slurmd", f"exec /usr/sbin/slurmd -N train-{rank}")

    start_slurm(lab, hosts, exported(roster.replace(hosts=tuple(members)), "slurm"))

    ran = lab.run("srun", "-N2", "printenv", "SLURM_TOPOLOGY_ADDR")
    assert sorted(ran.stdout.split()) == [
        "root.tier1-1.tier2-2.train-0",
        "root.tier1-1.tier2-3.train-1",
    ]


def test_the_volcano_jobs_own_command_trains_when_given_the_plugins_variables(lab, tmp_path):
    _, job = yaml.safe_load_all(exported_text(cloud_roster(tmp_path, CPU, ranks=[0, 1]), "volcano"))
    hosts, pods = lab.add_hosts(2), []
    for rank, (host, task) in enumerate(zip(hosts, job["spec"]["tasks"], strict=True)):
        [container] = task["template"]["spec"]["containers"]
        env = {"WORLD_SIZE": "2", "RANK": str(rank), "MASTER_ADDR": hosts[0].address}
        env |= {
            "MASTER_PORT": "23456",
            "CHECKPOINT_DIR": str(lab.folder),
            "GLOO_SOCKET_IFNAME": "eth0",
        }
        pods.append(host.start(*container["command"], *container["args"], env=env))
    for rank, pod in enumerate(pods):
        out, err = pod.communicate(timeout=240)
        assert out == f"rank {rank} read the checkpoint\n", err
