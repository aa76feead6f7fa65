"""Cables and switches."""

import itertools
import subprocess
from dataclasses import dataclass

from tests.lab.machine import Machine

_JUMBO = 9000


@dataclass(frozen=True)
class End:
    machine: Machine
    interface: str

    def configure(self, address=None, mtu=1500):
        """`address` has its prefix length, as in 192.168.177.11/24."""
        add = f'ip addr add {address} dev "$1"; ' if address else ""
        self.machine.sh(f'{add}ip link set "$1" mtu {mtu} up', self.interface)

    def set_mtu(self, mtu):
        self.machine.sh('ip link set "$1" mtu "$2"', self.interface, mtu)

    def shape(self, mbps):
        """Limit what this end sends."""
        limit = f"tbf rate {mbps}mbit burst 256kb latency 50ms"
        self.machine.sh(f'tc qdisc replace dev "$1" root {limit}', self.interface)

    def claim_speed(self, mbps):
        """Change the speed in sysfs, where a veth always claims 10000."""
        self.machine.sh(
            'echo "$2" >"/run/lab/$1.speed"\n'
            'mount --bind "/run/lab/$1.speed" "/sys/class/net/$1/speed"',
            self.interface,
            mbps,
        )

    def down(self):
        """The other end then has no carrier."""
        self.machine.sh('ip link set "$1" down', self.interface)


@dataclass(frozen=True)
class Link:
    """A cable. On one that leads to a switch, `a` is the host's end."""

    a: End
    b: End

    @classmethod
    def between(cls, a, b):
        near = ["name", a.interface, "netns", str(a.machine.pid)]
        far = ["name", b.interface, "netns", str(b.machine.pid)]
        subprocess.run(["ip", "link", "add", *near, "type", "veth", "peer", *far], check=True)
        return cls(a, b)

    def shape(self, mbps):
        """Limit both directions."""
        self.a.shape(mbps)
        self.b.shape(mbps)


class Switch:
    def __init__(self, machine, name):
        self.name = name
        self._machine = machine
        self._ports = itertools.count()
        # Without an address of its own, a bridge takes a port's, and changes it as ports come.
        machine.sh('ip link add "$1" address 02:00:00:00:00:01 up type bridge', name)

    def plug(self, host, interface, address=None, mtu=1500):
        port = End(self._machine, f"{self.name}p{next(self._ports)}")
        link = Link.between(End(host, interface), port)
        self._machine.sh(f'ip link set "$1" mtu {_JUMBO} master "$2" up', port.interface, self.name)
        link.a.configure(address, mtu)
        return link
