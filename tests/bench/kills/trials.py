"""Ends jobs by a segfault, for lack of memory and from outside, while every core is busy.

It needs root, for a memory cgroup below its own, and a Python with PyTorch. It must have the
preload, as a launcher does: each trial forks real torchrun from it, which saves importing PyTorch.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch.distributed.run

from harness import BUILD, COLLECT, free_port, wait_for

RANKS = 3
MEMORY_LIMIT = 128 << 20
FATES = ("segfault", "out_of_memory", "job_killed")
SEGMENTS, SIM = Path(os.environ["NCCLSPY_DIR"]), Path(os.environ["NCCLSPY_SIM_DIR"])


@contextlib.contextmanager
def limited_cgroup():
    """Yields the file that takes pids."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" in paths:
        parent = Path("/sys/fs/cgroup/memory" + paths["memory"])
        limits = {"memory.limit_in_bytes": MEMORY_LIMIT, "memory.swappiness": 0}
    else:  # Version 2 lets a cgroup have either processes or limited children, so take a sibling.
        parent = Path("/sys/fs/cgroup", paths[""].lstrip("/")).parent
        limits = {"memory.max": MEMORY_LIMIT, "memory.swap.max": 0}
    cgroup = parent / f"ncclspy-trials-{os.getpid()}"
    cgroup.mkdir()
    try:
        for name, value in limits.items():
            (cgroup / name).write_text(str(value))
        yield cgroup / "cgroup.procs"
    finally:
        send(map(int, (cgroup / "cgroup.procs").read_text().split()), signal.SIGKILL)
        wait_for(lambda: not (cgroup / "cgroup.procs").read_text(), "the cgroup to empty")
        cgroup.rmdir()


@contextlib.contextmanager
def busy_cores():
    spinners = [
        subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(os.cpu_count())
    ]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def send(pids, number):
    """Unseen by the preload, as a scheduler's signal is."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            process = os.pidfd_open(pid)
            try:
                signal.pidfd_send_signal(process, number)
            finally:
                os.close(process)


def start_torchrun(*arguments):
    launcher = os.fork()
    if launcher != 0:
        return launcher
    try:
        os.dup2(os.open(SIM / "log", os.O_WRONLY | os.O_CREAT), 2)
        options = [f"--nproc-per-node={RANKS}", f"--master-port={free_port()}", "--no-python"]
        options += ["--master-addr=127.0.0.1", f"--log-dir={SIM}/logs"]
        torch.distributed.run.main(
            [*options, str(BUILD / "tests/doomed_rank"), *map(str, arguments)]
        )
    finally:
        os._exit(1)


def kill_job(launcher, chance):
    """As Slurm, Kubernetes or a person does: either signal, to the launcher or to every process."""
    wait_for(lambda: len(list(SIM.glob("*.running.id"))) == RANKS, "the job to run")
    time.sleep(chance.uniform(0, 0.1))
    everyone = [launcher, *(int(file.name.split(".")[0]) for file in SIM.glob("*.running.id"))]
    chance.shuffle(everyone)
    ways = [([launcher], signal.SIGTERM), (everyone, signal.SIGTERM), (everyone, signal.SIGKILL)]
    send(*chance.choice(ways))


def fate_in(report):
    """What the report says happened, and to which ranks."""
    verdict = report["verdict"]
    if verdict["kind"] == "healthy" and report["findings"][0]["code"] == "JOB_KILLED":
        return "job_killed", []
    for fate, words in ("segfault", "of SIGSEGV"), ("out_of_memory", "for lack of memory"):
        if verdict["kind"] == "crashed" and words in verdict["summary"]:
            return fate, verdict["culprits"]
    return verdict["summary"], verdict["culprits"]


def is_told_rightly(fate, cgroup, chance):
    for folder in SEGMENTS, SIM:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    victim = chance.randrange(RANKS)
    launcher = start_torchrun(fate, victim, chance.randrange(5, 40), cgroup)
    if fate == "job_killed":
        kill_job(launcher, chance)
    os.waitpid(launcher, 0)
    wait_for(lambda: not cgroup.read_text(), "the ranks to end", timeout=20)
    printed = subprocess.run([COLLECT, "--format=json", SEGMENTS], capture_output=True).stdout
    report = json.loads(printed)
    told = fate_in(report)
    is_right = told == (fate, [] if fate == "job_killed" else [victim])
    if not is_right:
        print(
            f"{fate} of rank {victim} was told as {report['verdict']} {report['ranks']}",
            file=sys.stderr,
        )
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="of each kind")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, right = random.Random(options.seed), collections.Counter()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with limited_cgroup() as cgroup, busy_cores():
        for fate in options.trials * FATES:
            right[fate] += is_told_rightly(fate, cgroup, chance)
    for fate in FATES:
        print(f"{fate}: told rightly {right[fate]} times of {options.trials}")
    return right.total() != options.trials * len(FATES)


sys.exit(main())
