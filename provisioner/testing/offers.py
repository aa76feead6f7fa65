"""What the simulated cloud sells unless it is told otherwise."""

from provisioner.models import Gpu, InstanceType, Offer, Quota, Scope


def make_offer(
    domain: str,
    *,
    gpu: str | None = "H100",
    gpus: int = 8,
    price: float | None = 36.0,
    region: str = "north",
    backend: str = "simulated",
    fabric: bool = True,
    spot: bool = False,
) -> Offer:
    """An offer for tests. It draws on the quotas `groups`, and `gpus` or `spot-gpus`."""
    gpus = gpus if gpu else 0
    fabric = fabric and gpus > 0
    return Offer(
        scope=Scope(backend=backend, account="test", region=region),
        domain=domain,
        instance_type=InstanceType(
            name=f"{gpu.lower()}-{gpus}" if gpu else "cpu-8",
            cpus=max(8, 16 * gpus),
            memory_gb=max(32, 200 * gpus),
            gpu=Gpu(name=gpu, count=gpus, memory_gb=141 if gpu == "H200" else 80) if gpu else None,
            interconnect="infiniband" if fabric else "ethernet",
            fabric_ports=gpus if fabric else 0,
            port_gbps=400 if fabric else None,
        ),
        price=price,
        spot=spot,
        quotas=(
            Quota(name="groups", per_fleet=1),
            *([Quota(name="spot-gpus" if spot else "gpus", per_node=gpus)] if gpu else []),
        ),
    )


def default_offers() -> list[Offer]:
    fabrics = ("fabric-a", "fabric-b", "fabric-c")
    return [
        *(make_offer(fabric) for fabric in fabrics),
        *(make_offer(fabric, price=18.0, spot=True) for fabric in fabrics),
        make_offer("fabric-d", gpu="H200", price=43.2),
        make_offer("fabric-e", gpu="H200", price=43.2, region="west"),
        make_offer("north", gpu="L40S", gpus=1, price=1.5, fabric=False),
        make_offer("north", gpu=None, price=0.2),
    ]
