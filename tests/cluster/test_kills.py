"""A few of the trials of `scripts/bench kills`, which are here because they need root."""

import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.suite("cluster")

TRIALS = Path(__file__).parents[2] / "scripts/bench.d/kills"


def test_a_segfault_an_out_of_memory_kill_and_a_kill_of_the_job_are_told_apart():
    result = subprocess.run([TRIALS, "--trials=5"], capture_output=True, text=True, timeout=300)
    assert result.stdout.count("told rightly 5 times of 5") == 3, result.stdout + result.stderr
