"""Real hosts with real sshd, links and Slurm, in Linux namespaces on this machine.

    with Lab() as lab:
        hosts = lab.add_hosts(3)
        lab.provision(lab.fleet_file("own", hosts), "-y")

Nothing in the lab has a route out of it, and it vanishes with the process that made it.
"""

from tests.lab.hosts import Host
from tests.lab.lab import Lab, missing, needs_lab
from tests.lab.slurm import slurm_conf, start_slurm
from tests.lab.sparks import spark_triangle

__all__ = ["Host", "Lab", "missing", "needs_lab", "slurm_conf", "spark_triangle", "start_slurm"]
