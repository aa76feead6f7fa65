"""Three DGX Sparks, cabled in a triangle with no switch."""

# Port 0 of the first spark goes to port 1 of the second, with a /24 for each of the port's twins.
_CABLES = {(1, 2): (177, 178), (2, 3): (197, 198), (3, 1): (187, 188)}
_TWINS = ("p1s0", "P2p1s0")


def spark_triangle(lab, *, addressed=True):
    """The hosts, and their cables as {(1, 2): [link, its twin], (2, 3): ..., (3, 1): ...}."""
    sparks = {number: lab.add_host(f"spark{number}", interface="enP7s7") for number in (1, 2, 3)}

    def end(number, port, twin, subnet):
        address = f"192.168.{subnet}.1{number}/24" if addressed else None
        return sparks[number], f"en{twin}f{port}np{port}", address

    cables = {pair: [] for pair in _CABLES}
    for (first, second), subnets in _CABLES.items():
        for twin, subnet in zip(_TWINS, subnets, strict=True):
            link = lab.cable(end(first, 0, twin, subnet), end(second, 1, twin, subnet), mtu=9000)
            for port, side in enumerate((link.a, link.b)):
                side.machine.add_rdma(f"roce{twin}f{port}", side.interface)
            cables[first, second].append(link)
    return list(sparks.values()), cables
