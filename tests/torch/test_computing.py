"""tools/sim/python, with which PyTorch's operators give real values on the simulator."""

import re
from pathlib import Path

import pytest

from harness import TORCH_PYTHON, Job

pytestmark = pytest.mark.suite("torch")

OPERATORS = Path(__file__).parent / "jobs/operators.py"


def test_operators_give_the_same_values_as_on_the_cpu(tmp_path):
    with Job(tmp_path, preload=False) as job:
        job.start([TORCH_PYTHON, OPERATORS], job.torch_environment(computes=True))
        job.wait_for_success()
    assert len(re.findall(r" holds\n", job.output())) == OPERATORS.read_text().count("@check\n")


def test_pytorch_is_left_alone_off_the_simulator(tmp_path):
    probe = "import torch; print([call.__module__ for call, _ in torch.cuda._queued_calls])"
    with Job(tmp_path, preload=False) as job:
        for name, env in (("on", {}), ("off", {"LD_AUDIT": None})):
            job.start([TORCH_PYTHON, "-c", probe], job.torch_environment(env, computes=True), name)
        job.wait_for_success()
    assert "sitecustomize" in (tmp_path / "on.log").read_text()
    assert "sitecustomize" not in (tmp_path / "off.log").read_text()
