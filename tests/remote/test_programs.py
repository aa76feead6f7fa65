"""Calling one of our Python programs as a node would."""

import subprocess
import sys

import pytest

from provisioner.errors import NodeError
from provisioner.remote import CommandResult, programs


def test_the_users_modules_in_the_current_folder_are_not_loaded(tmp_path):
    for name in ("base64", "json", "struct", "types"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the workdir was imported')")
    request = programs.loader_input("tests.remote", ["echo_program"], "hello")
    done = subprocess.run(
        [sys.executable, "-S", "-c", programs.LOADER],
        input=request,
        cwd=tmp_path,
        capture_output=True,
        check=False,
    )
    assert (done.stdout, done.stderr) == (b'\nanswer "hello"\n', b"")


def test_no_flag_is_suggested_where_the_user_cannot_choose_the_python():
    with pytest.raises(NodeError, match=r"rank 3 gave no answer\. Is it an interpreter\?$"):
        programs.answer(CommandResult(3, "exited", 0, "hello"))
