"""Sending our own programs to nodes, which have nothing of ours installed.

A Python program is *called*: it arrives on stdin with its arguments, prints an answer, and leaves
no file. The guard and the supervisor outlast their command, so they are installed from `modules`.
"""

import base64
import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

from provisioner.errors import NodeError
from provisioner.remote.commands import CommandResult

# The current folder may be the user's workdir, so it leaves the path before any module is loaded.
# The last module runs as `__main__`, so that Ray and Dask pickle its functions whole. Exiting at
# once saves the seconds that they take to shut down.
LOADER = """
import sys
sys.path = list(filter(None, sys.path))
import base64, json, os, types, zlib
if sys.version_info < (3, 8):
    sys.exit(sys.executable + " is older than Python 3.8")
_input = zlib.decompress(base64.b64decode(sys.stdin.read()), wbits=31)
_package, _sources, _arguments = json.loads(_input)
for _name, _source in _sources[:-1]:
    _module = sys.modules[_package + "." + _name] = types.ModuleType(_name)
    setattr(sys.modules.setdefault(_package, types.ModuleType(_package)), _name, _module)
    exec(compile(_source, _name, "exec"), vars(_module))
exec(compile(_sources[-1][1], _sources[-1][0], "exec"))
try:
    print("\\nanswer", json.dumps(main(*_arguments)), flush=True)
except OSError as error:
    sys.exit(str(error))
os._exit(0)
"""
"""What `python -c` runs to call a program. Its input comes from `loader_input`."""


@cache
def source(package: str, *path: str) -> str:
    """Return the text of a file in one of our packages."""
    return files(package).joinpath("/".join(path)).read_text(encoding="utf-8")


def modules(package: str) -> dict[str, str]:
    """Return the text of each module of a package, by its file's name."""
    names = sorted(file.name for file in files(package).iterdir() if file.name.endswith(".py"))
    return {name: source(package, name) for name in names}


def loader_input(package: str, names: Sequence[str], *arguments: object) -> bytes:
    """Return the input on which `LOADER` loads these modules, and calls the last one's `main`.

    The arguments must be JSON. They may hold secrets, since no process list shows an input.
    """
    sources = [(name, source(package, f"{name}.py")) for name in names]
    text = json.dumps([package, sources, arguments])
    return base64.b64encode(zlib.compress(text.encode(), wbits=31))  # as gzip


def answer(result: CommandResult, advice: str = "") -> Any:
    """Return what a program answered, whatever else was printed around it.

    `advice` ends the error, where the user can choose another Python.
    """
    _, found, rest = result.stdout.rpartition("\nanswer ")
    with suppress(ValueError):
        if found:
            return json.JSONDecoder().raw_decode(rest)[0]
    problem = f"The Python on rank {result.rank} gave no answer. Is it an interpreter?"
    raise NodeError(f"{problem} {advice}".rstrip())
