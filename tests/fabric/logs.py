"""Synthetic nccl-tests output, in the format of its recent releases."""

from tests.fabric.machines import H100

_HEADER = (
    "#       size         count      type   redop    root     time   algbw   busbw #wrong"
    "     time   algbw   busbw #wrong"
)


def all_reduce_log(
    hosts=("a", "b"), gpus=8, *, busbw=460.0, network="IB", wrong=0, gpu=H100, largest=1 << 33
):
    """Bandwidth climbs to `busbw`. A `network` of None leaves out the debug lines."""
    placement = [host for host in hosts for _ in range(gpus)]
    lines = [f"# nThread 1 nGpus 1 minBytes 1024 maxBytes {largest} validation: 1 graph: 0", "#"]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid {900 + rank} on {host} device  0 [0000:8d:00] {gpu}"
        for rank, host in enumerate(placement)
    ]
    if network:
        debug = f"{hosts[0]}:900:901 [0] NCCL INFO"
        direct = "" if network == "Socket" else "/GDRDMA"
        via = f"[send] via NET/{network}/0{direct}" if len(hosts) > 1 else "via P2P/CUMEM"
        lines += [f"{debug} Using network {network}", f"{debug} Channel 00/0 : 0[0] -> 1[0] {via}"]
    lines.append(_HEADER)
    sizes = [1 << power for power in range(10, largest.bit_length())]
    rates = [busbw * min(1, (size / (1 << 29)) ** 0.6) for size in sizes]
    factor = 2 * (len(placement) - 1) / len(placement) or 1
    for size, rate in zip(sizes, rates, strict=True):
        half = f"{size / rate * factor / 1e3:8.1f} {rate / factor:7.2f} {rate:7.2f} {wrong:6}"
        lines.append(f"{size:12} {size // 4:13}     float     sum      -1 {half} {half}")
    lines.append(f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}")
    lines.append(f"# Avg bus bandwidth    : {sum(rates) / len(rates):g}")
    return "\n".join(lines) + "\n"
