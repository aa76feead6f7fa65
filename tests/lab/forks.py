"""`python -c` on a lab machine, without the second that it takes to import the product.

One server per test process imports it all once. For each call it forks a child, which enters the
machine, becomes its user, and lives and ends as a Python of its own would.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.lab.machine import HOME, PATH, REPOSITORY, UID, set_namespace

_PACKAGES = ("provisioner", "provisioner_ssh", "provisioner_slurm")
_NEVER_IMPORTED = ("__main__", "migrations", "on_node", "testing")
_LIBRARIES = ("alembic.command", "sqlalchemy.dialects.sqlite", "rich.table")


def python(machine, code, *args):
    """A `CompletedProcess`, whatever the exit code."""
    server = _server()
    request = [machine.pid, machine.env, code, list(map(str, args))]
    try:
        print(json.dumps(request), file=server.stdin, flush=True)
        return subprocess.CompletedProcess(args, *json.loads(server.stdout.readline()))
    except (
        BaseException
    ):  # such as a test's timeout, after which the next call would get our answer
        _server.cache_clear()
        raise


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, "-c", "from tests.lab.forks import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={"PATH": PATH, "LANG": "C.UTF-8", "PYTHONPATH": str(REPOSITORY)},
        cwd="/",
    )
    atexit.register(server.communicate)
    return server


def serve():
    _import_the_product()
    gc.freeze()  # or each child's collections would copy all of that memory
    for line in sys.stdin:
        pid, env, code, args = json.loads(line)
        streams = [os.open(os.devnull, os.O_RDONLY), os.memfd_create("1"), os.memfd_create("2")]
        _enter(pid, "pid")
        if not (child := os.fork()):
            _become_user(pid, env, streams)
            sys.argv = ["-c", *args]
            exec(code, {"__name__": "__main__"})
            return
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output = [Path(f"/proc/self/fd/{stream}").read_text() for stream in streams[1:]]
        print(json.dumps([status, *output]), flush=True)
        for stream in streams:
            os.close(stream)


def _import_the_product():
    for package in map(importlib.import_module, _PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not any(part in module.name for part in _NEVER_IMPORTED):
                importlib.import_module(module.name)
    for library in _LIBRARIES:
        importlib.import_module(library)


def _enter(pid, kind):
    with Path(f"/proc/{pid}/ns/{kind}").open("rb") as namespace:
        set_namespace(namespace)


def _become_user(pid, env, streams):
    for kind in ("net", "uts", "ipc", "mnt"):  # the last one takes this /proc away
        _enter(pid, kind)
    os.setgroups([])
    os.setgid(UID)
    os.setuid(UID)
    os.chdir(HOME)
    os.environ.clear()
    os.environ.update(env)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    signal.alarm(240)
