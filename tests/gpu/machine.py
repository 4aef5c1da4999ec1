"""Starts PyTorch ranks on this machine's GPUs, or on the simulator."""

import contextlib
import json
import os
import sys

from harness import ROOT, Job
from harness.gpus import sharing_a_gpu

JOBS = ROOT / "tests/torch/jobs"
PROBE = """
import json, torch
count = torch.cuda.device_count() if torch.cuda.is_available() else 0
name = torch.cuda.get_device_name(0) if count else None
nccl = ".".join(map(str, torch.cuda.nccl.version())) if count else None
print(json.dumps({"gpus": count, "name": name, "torch": torch.__version__, "nccl": nccl}))
"""


class Machine:
    def __init__(self, folder, simulated):
        self.folder = folder
        self.simulated = simulated
        self.ranks = 2
        with Job(folder / "probe", preload=False) as job:
            job.start([sys.executable, "-c", PROBE], self.settings(job))
            if job.wait() != [0]:
                raise RuntimeError(f"{sys.executable} cannot use PyTorch:\n{job.output()}")
            (line,) = [line for line in job.output().splitlines() if line.startswith('{"gpus"')]
        self.facts = json.loads(line)

    def settings(self, job):
        if self.simulated:  # With one GPU, since that is the harder case.
            return job.torch_environment({"NCCLSPY_SIM_DEVICES": 1})
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return {"PYTHONUNBUFFERED": 1, "NCCL_DEBUG": "WARN", "CUDA_VISIBLE_DEVICES": visible}

    @contextlib.contextmanager
    def run(self, name, script, *arguments, env=None, preload=True, apart=False):
        """With `apart`, NCCL takes the ranks for different hosts even if each has its own GPU."""
        with Job(self.folder / name, preload=preload, in_memory=True) as job:
            shared = self.settings(job) | {"NCCL_SOCKET_IFNAME": "lo"} | (env or {})
            own = {rank: {"NCCL_HOSTID": f"host{rank}"} for rank in range(self.ranks) if apart}
            if self.facts["gpus"] < self.ranks:
                own = {rank: sharing_a_gpu(rank) for rank in range(self.ranks)}
            command = [sys.executable, JOBS / f"{script}.py", *arguments]
            job.start_ranks(command, self.ranks, shared, own)
            yield job
