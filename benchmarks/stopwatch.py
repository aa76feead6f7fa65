"""Run a command, then write its start, seconds, CPU seconds and peak MiB to a file.

A child's peak memory starts from its parent's, so this small process stands between them.
"""

import os
import sys
import time

_, report, *command = sys.argv
began = time.time()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
seconds, cpu = time.time() - began, usage.ru_utime + usage.ru_stime
with open(report, "w") as file:  # noqa: PTH123 (pathlib would be most of its memory)
    print(began, seconds, cpu, usage.ru_maxrss / 1024, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
