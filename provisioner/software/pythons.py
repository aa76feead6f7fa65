"""Which Python a fleet uses.

Environments are named after the fleet, so that a fleet made anew on the same hosts finds its own.
"""

from provisioner.remote.roster import VENVS, Roster

NODES_OWN = "python3"
NAME_ONE = "Name one with --python, or runtime.python in the file."
FIND_PYTHON = f"""
python=$1; shift
case $python in "~" | "~/"*) python=$HOME${{python#"~"}} ;; esac
[ ! -x "$python/bin/python" ] || python=$python/bin/python
case $python in /*) ;; */*) python=$PWD/$python ;; esac
case $python in */*) PATH=${{python%/*}}:$PATH ;; esac
[ ! -d "$python" ] && [ -x "$(command -v -- "$python")" ] || {{
  printf 'There is no Python at %s. {NAME_ONE}\\n' \\
    "$python" >&2
  exit 127
}}
"""
"""Shell that takes "$1", an interpreter or a virtual environment, and activates it as $python."""

_FOLDER = f"~/{VENVS}"
_EXTENDED = "+python3"


def environment(roster: Roster) -> str:
    """Return the environment that packages are installed in, which may not exist yet.

    With `requirements`, it holds just those. Otherwise it also sees what `python3` has.
    """
    suffix = "" if roster.has_requirements else _EXTENDED
    return f"{_FOLDER}/{roster.name}{suffix}"


def is_extended(roster: Roster, python: str) -> bool:
    """Whether this is the environment that adds to what `python3` has."""
    return python == f"{_FOLDER}/{roster.name}{_EXTENDED}"


def is_fleets(roster: Roster, python: str | None) -> bool:
    """Whether this Python is our choice, and not one that the user named."""
    return python is None or python.removesuffix(_EXTENDED) == f"{_FOLDER}/{roster.name}"
