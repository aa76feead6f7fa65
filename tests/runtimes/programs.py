"""What users run on their fleets, for the tests and the benchmark."""

# Each adds up 0 to 2,999, a third on each of three hosts, and prints what it saw on the way.
_PART = """
import json, os, socket
def part(n):
    seen = {name: os.environ.get(name) for name in ("NCCL_IB_HCA", "VLLM_HOST_IP", "HOME", "NOTE")}
    return socket.gethostname(), seen, list(range(n * 1000, n * 1000 + 1000))
def combine(*parts):
    return {"total": sum(sum(p[2]) for p in parts), "hosts": {p[0]: p[1] for p in parts}}
"""
RAY_SUM = f"""{_PART}
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
ray.init(logging_level="ERROR")
def on(node, function):
    return ray.remote(scheduling_strategy=On(node, soft=False))(function).remote
nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
parts = [on(node, part)(n) for n, node in enumerate(nodes)]
print(json.dumps(ray.get(on(nodes[-1], combine)(*parts), timeout=120)))
"""
DASK_SUM = f"""{_PART}
from distributed import Client
with Client() as client:
    hosts = {{worker["host"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()}}
    parts = [client.submit(part, n, workers=[host]) for n, host in enumerate(hosts)]
    print(json.dumps(client.submit(combine, *parts).result(timeout=120)))
"""
SUMS = {"ray": RAY_SUM, "dask": DASK_SUM}
TOTAL = sum(range(3000))

# With the argument `linger`, these stay after the sum, and each leaves a child in another session.
ALL_REDUCE = """
import os, signal, socket, subprocess, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
if "linger" in sys.argv:
    subprocess.Popen(["sleep", "600"], start_new_session=True)
print(socket.gethostname(), os.getpid(), "sum", total.item(), flush=True)
while "linger" in sys.argv:
    signal.pause()
dist.destroy_process_group()
"""
MPI_SUM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int rank, total;
    char host[64];
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    rank += 1;
    MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (argc > 1 && system("setsid sleep 600 >/dev/null 2>&1 </dev/null &")) return 1;
    gethostname(host, sizeof host);
    printf("%s %d sum %d\n", host, getpid(), total);
    fflush(stdout);
    while (argc > 1) pause();
    return MPI_Finalize();
}
"""
