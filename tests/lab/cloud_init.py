"""A stand-in for cloud-init: keys, `bootcmd`, `write_files` and `runcmd`, in its order."""

import base64
import json
import shlex
import subprocess

from tests.lab.machine import HOME, USER


def parse(user_data):
    header, _, body = user_data.partition("\n")
    if header != "#cloud-config":
        raise ValueError("cloud-init ignores user data that does not start with #cloud-config")
    return json.loads(body)


def public_keys(config):
    users = [u for u in config.get("users", []) if isinstance(u, dict) and u["name"] == USER]
    return [key for part in (config, *users) for key in part.get("ssh_authorized_keys", [])]


def start(host, config):
    """Like the real one, it goes on in the background, and past a command that fails."""
    steps = [
        *map(_command, config.get("bootcmd", [])),
        f"install -d -m 700 -o {USER} -g {USER} {HOME}/.ssh",
        *map(_write_file, config.get("write_files", [])),
        *map(_command, config.get("runcmd", [])),
        "mkdir -p /run/cloud-init; echo '{}' >/run/cloud-init/result.json",
    ]
    host.write({"/var/lib/cloud/script": "\n".join(steps)}, mode=0o700)
    host.start(
        *("sh", "-c", "cd /; exec sh /var/lib/cloud/script >/var/log/cloud-init-output.log 2>&1"),
        root=True,
        env={"HOME": "/root", "USER": "root", "LOGNAME": "root"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _command(command):
    return command if isinstance(command, str) else shlex.join(command)


def _write_file(file):
    content = file.get("content", "")
    if file.get("encoding") not in ("b64", "base64"):
        content = base64.b64encode(content.encode()).decode()
    path = shlex.quote(file["path"])
    return (
        f'mkdir -p "$(dirname {path})"; '
        f"echo {shlex.quote(content)} | base64 -d {'>>' if file.get('append') else '>'}{path}; "
        f"chmod {file.get('permissions', '0644')} {path}; "
        f"chown {file.get('owner', 'root:root')} {path}"
    )
