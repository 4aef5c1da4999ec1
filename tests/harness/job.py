import collections
import contextlib
import json
import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from harness.blame import BlameCheck, WrongBlame
from harness.gpus import on_real_gpus, real_gpus, sharing_a_gpu
from harness.paths import COLLECT, PRELOAD, TORCH_PYTHON, TORCH_SIM
from harness.processes import ProcessTree
from harness.waiting import DEADLINE, wait_for

# What the machine running the tests may have set, and would change a job.
_FOREIGN = ("NCCL", "TORCH", "SLURM_", "OMPI_", "PMI", "MASTER_", "LOCAL_", "CUDA_VISIBLE_DEVICES")
_FOREIGN += ("RANK", "WORLD_SIZE", "LD_PRELOAD", "LD_AUDIT")

# `is_delay`: the report is about a rank that was really late, and not about the test's fault.
_Sample = collections.namedtuple("_Sample", "report errors is_delay")


def free_port():
    """Below Linux's ephemeral range, so that no other job's connection takes it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


class Job:
    """Processes on the simulator with a segment folder of their own. Leaving `with` kills them.

    `env` adds variables for every process; a value of None removes one. `in_memory` keeps the
    segments on tmpfs while the job runs, since a real driver cannot pin a file on disk.
    """

    def __init__(self, folder, env=None, preload=True, in_memory=False):
        self.folder = Path(folder)
        self.segments = self.folder / "segments"
        if in_memory or real_gpus():
            self.segments = Path(tempfile.mkdtemp(prefix="ncclspy-test-", dir="/dev/shm"))
        self.port = free_port()
        self.processes = []
        self.blame = BlameCheck()
        self._judges_reports = False
        self._sample_stall_after = None
        self._next_sample = 0
        self._logs = []
        self._tree = ProcessTree()
        (self.folder / "sim").mkdir(parents=True, exist_ok=True)
        self._env = {
            "NCCLSPY_DIR": self.segments,
            "NCCLSPY_SIM_DIR": self.folder / "sim",
            "LD_PRELOAD": PRELOAD if preload else None,
            **(env or {}),
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        if self.segments.parent != self.folder:
            self.segments = shutil.move(self.segments, self.folder / "segments")

    def environment(self, env=None):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_FOREIGN)}
        merged = {**inherited, **self._env, **(env or {})}
        if real_gpus():
            merged |= on_real_gpus(merged)
        return {name: str(value) for name, value in merged.items() if value is not None}

    def torch_environment(self, env=None, computes=False):
        """What to add so that PyTorch loads the simulator in place of NVIDIA's libraries.

        With `computes` its operators give real values, and each waits for the stream first.
        """
        return {
            **({"PYTHONPATH": TORCH_SIM / "python"} if computes else {}),
            "LD_AUDIT": TORCH_SIM / "redirect.so",
            "OMP_NUM_THREADS": 1,
            "GLOO_SOCKET_IFNAME": "lo",
            "PYTHONUNBUFFERED": 1,
            **(env or {}),
        }

    def start(self, command, env=None, name=None):
        """Starts one process. Its output goes to FOLDER/NAME.log."""
        log = self.folder / f"{name or f'process{len(self.processes)}'}.log"
        with log.open("ab") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                env=self.environment(env),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self._tree.add(process.pid)
        self.processes.append(process)
        if len(self.processes) <= 64:  # Each reading covers them all, which adds up in a large job.
            self.blame.meter.read(started.pid for started in self.processes)
        if log not in self._logs:
            self._logs.append(log)
        return process

    def start_ranks(self, command, ranks, env=None, rank_env=None, only=None):
        """Starts a process per rank (or for those in `only`), with a launcher's variables.

        `rank_env` maps a rank to variables for it alone.
        """
        shared = {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
        shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port}
        if ranks > 16:
            shared["NCCLSPY_SIM_DEVICES"] = ranks
        processes = []
        for rank in range(ranks) if only is None else only:
            own = {"RANK": rank, "LOCAL_RANK": rank}
            if 0 < real_gpus() < ranks:
                own |= sharing_a_gpu(rank)
            own |= (env or {}) | (rank_env or {}).get(rank, {})
            processes.append(self.start(command, shared | own, f"rank{rank}"))
        return processes

    def torchrun_command(self, script, *arguments, ranks, options=()):
        launcher = [TORCH_PYTHON, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        address = ["--master-addr=127.0.0.1", f"--master-port={self.port}"]
        return [*launcher, *address, *options, script, *arguments]

    def torchrun(self, script, *arguments, ranks, env=None, options=()):
        command = self.torchrun_command(script, *arguments, ranks=ranks, options=options)
        return self.start(command, self.torch_environment(env), "torchrun")

    def output(self):
        return "".join(log.read_text(errors="replace") for log in self._logs)

    def pids(self):
        """The running processes of the job, descendants included."""
        return self._tree.alive()

    def kill(self):
        """Sends SIGKILL to every process of the job, and waits until all are gone."""
        self._tree.kill()
        for process in self.processes:
            process.wait()

    def watch(self, guilty=(), stall_after=1):
        """From now on every wait samples the job, and a report that names another rank fails.

        A rank that really kept others waiting for `stall_after`, because it computed or the
        machine was busy, is not taken for innocent.
        """
        self.blame.guilty_ranks |= set(guilty)
        self._judges_reports = True
        self._sample_stall_after = stall_after

    def watch_healthy(self, stall_after=1):
        """Like `watch`, and a fault that names nobody fails too."""
        self.watch(stall_after=stall_after)
        self.blame.is_healthy = True

    def wait_for(self, condition, describe="a condition", timeout=DEADLINE):
        """Like harness.wait_for, but shows the job's output, and gives up when the job ends."""

        def explain():
            what = describe() if callable(describe) else describe
            return f"{what}\n{self._end_of_output()}"

        def check():
            running = self.pids()
            value = condition()
            assert value or running, f"the job ended before {explain()}"
            if self._judges_reports and not value and time.monotonic() >= self._next_sample:
                self._sample((), self._sample_stall_after)
            return value

        return wait_for(check, explain, timeout)

    def wait_for_output(self, text, times=1):
        self.wait_for(lambda: self.output().count(text) >= times, f"{times} x {text!r}")

    def wait(self):
        """Waits for the started processes to end, and returns their statuses."""
        self.wait_for(lambda: all(p.poll() is not None for p in self.processes), "the job to end")
        return [process.returncode for process in self.processes]

    def wait_for_success(self):
        assert not any(self.wait()), self.output()

    def run_collector(self, *arguments):
        """Runs ncclspy-collect on this job's segment folder, and returns the CompletedProcess."""
        return subprocess.run(
            [COLLECT, *map(str, arguments)],
            env=self.environment({"LD_PRELOAD": None}),
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )

    def collect(self, *arguments, stall_after=1):
        """The JSON report of `--node`."""
        sample = self._sample(arguments, stall_after)
        assert sample.report, f"no verdict: {sample.errors}"
        return sample.report

    def wait_for_report(self, accept, *arguments, stall_after=1, timeout=DEADLINE):
        """Collects until `accept(report)` is true, and returns that report."""
        last = "nothing"

        def check():
            nonlocal last
            report, errors, is_delay = self._sample(arguments, stall_after)
            last = json.dumps(report["verdict"])[:3000] if report else errors
            return report if report and not is_delay and accept(report) else None

        return self.wait_for(check, lambda: f"the expected report. The last said {last}", timeout)

    def wait_for_verdict(self, kind, culprits=None, **options):
        """Where `culprits` is given, a report on the way that names another rank fails."""

        def accept(report):
            verdict = report["verdict"]
            return verdict["kind"] == kind and culprits in (None, verdict["culprits"])

        if culprits is None or self._judges_reports:
            return self.wait_for_report(accept, **options)
        self.watch(culprits, options.get("stall_after", 1))
        try:
            return self.wait_for_report(accept, **options)
        finally:  # The test may go on to another fault.
            self._judges_reports = False
            self.blame.guilty_ranks.clear()

    def judge(self, report, stall_after, asked_at):
        """As BlameCheck.judge, for a report on this job that has just come."""
        self.blame.meter.read(self.pids())
        try:
            return self.blame.judge(report, stall_after, asked_at)
        except WrongBlame as wrong:
            (self.folder / "wrong-report.json").write_text(json.dumps(report, indent=1))
            raise WrongBlame(f"{wrong}\n{self._end_of_output()}") from None

    def _end_of_output(self):
        return f"--- the job's output ends:\n{self.output()[-6000:]}"

    def _sample(self, arguments, stall_after):
        began = time.monotonic()
        result = self.run_collector(
            "--node", "--format", "json", "--stall-after", stall_after, *arguments
        )
        assert result.returncode in (0, 1, 2), f"status {result.returncode}: {result.stderr}"
        # Samples that nobody asked for leave the job most of a CPU.
        self._next_sample = time.monotonic() + 2 * (time.monotonic() - began)
        if result.returncode == 2:  # No segment yet.
            return _Sample(None, result.stderr, False)
        report = json.loads(result.stdout)
        is_delay = self._judges_reports and self.judge(report, stall_after, began)
        return _Sample(report, result.stderr, is_delay)
