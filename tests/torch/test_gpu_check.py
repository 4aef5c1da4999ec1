"""scripts/gpu-check on the simulator, so that it still works when it meets a GPU."""

import sys

import pytest

from harness import ROOT, TORCH_PYTHON, Job

pytestmark = pytest.mark.suite("torch")


def gpu_check(folder, python, *arguments):
    with Job(folder, {"PYTHON": python}, preload=False) as job:
        script = job.start([ROOT / "scripts/gpu-check", "--out", folder / "out", *arguments])
        job.wait_for(lambda: script.poll() is not None, "the checks to end", timeout=600)
        return script.returncode, job.output()


def test_every_check_passes_and_the_output_says_that_it_was_the_simulator(tmp_path):
    status, output = gpu_check(tmp_path, TORCH_PYTHON, "--simulator")
    assert status == 0, output.partition("FAILED")[2] or output
    assert "checks passed on the SIMULATOR" in output
    assert "real hardware" not in output


def test_an_interpreter_without_pytorch_is_an_error(tmp_path):
    status, output = gpu_check(tmp_path, sys.executable)
    assert status == 2
    assert "Set PYTHON" in output
