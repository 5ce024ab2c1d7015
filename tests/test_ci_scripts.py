"""The scripts in .ci report a failure as one."""

import os
import subprocess

import pytest

from support import ROOT


def run_with(tmp_path, script, *arguments, **programs):
    """With these shell scripts in place of the programs of their names."""
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GPU_LOGS": str(tmp_path)}
    return subprocess.run(
        ["bash", ROOT / ".ci" / script, *arguments],
        env=os.environ | environment | {"GPU_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("step", ["test", "sanitize"])
@pytest.mark.parametrize(("status", "outcome"), [(0, "passed"), (1, "FAILED")])
def test_gpu_sees_a_shard_that_ended_while_another_was_awaited(tmp_path, step, status, outcome):
    python = f'case "$*" in *"--shard 0/"*) sleep 0.3 ;; *"--shard 1/"*) exit {status} ;; esac'
    done = run_with(tmp_path, "gpu", step, python3=python, nproc="echo 3")
    assert done.stdout.splitlines()[-1].startswith(f"{step}: {outcome}")
    assert done.returncode == status
