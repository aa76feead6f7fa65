"""The promises of the lab itself."""

import sys
from pathlib import Path

import pytest

from tests.lab import Lab, needs_lab

pytestmark = needs_lab()


def test_hosts_are_apart_from_this_machine_and_vanish_with_the_lab():
    interfaces = sorted(Path("/sys/class/net").iterdir())
    with Lab() as lab:
        first, second = lab.add_hosts(2)
        first.write({"/etc/only-in-the-lab": ""})
        first.start("sleep", "600")
        assert [machine.sh("ip route show default") for machine in (lab, first)] == ["", ""]
        assert [host.run("getent", "hosts", "node0").returncode for host in lab.hosts] == [0, 2]
        assert (
            first.run("python", "-c", "import sys; print(sys.prefix)").stdout == f"{sys.prefix}\n"
        )
        assert sorted(Path("/sys/class/net").iterdir()) == interfaces
        assert not Path("/etc/only-in-the-lab").exists()
        with pytest.raises(RuntimeError):
            second.read("/etc/only-in-the-lab")
        traces = [lab.folder, *(Path(f"/proc/{m.pid}") for m in (lab, first, second))]
    assert not any(path.exists() for path in traces)
