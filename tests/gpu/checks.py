"""Each check runs a job from tests/torch/jobs, and expects the fault that the job injects."""

import importlib.util
import sys
import time

from harness import ROOT, Job
from harness.waiting import LEAD_OF_A_CRASH

PROGRESS = {"NCCLSPY_GPU_PROGRESS": 1}
TRANSPORT = {"NCCLSPY_TRANSPORT": 1}
OVER_SOCKETS = {"NCCL_NET": "Socket", "NCCL_IB_DISABLE": 1}
FREE_ON_SIMULATOR = {"NCCLSPY_SIM_FREE": 1}


def expect(actual, expected, what):
    if actual != expected:
        raise AssertionError(f"{what}: expected {expected}, got {actual}")


def warnings_of(job):
    return [line for line in job.output().splitlines() if line.startswith("ncclspy")]


def expect_fault(machine, job, kind, culprit):
    """The verdict on the live job, which must stay the same after SIGKILL."""
    job.wait_for_output("is at the faulty step", times=machine.ranks)
    live = job.wait_for_verdict(kind, [culprit], timeout=45)
    if kind == "crashed":
        time.sleep(LEAD_OF_A_CRASH)
    job.kill()
    (job.folder / "report.txt").write_text(job.run_collector("--node").stdout)
    verdict = job.collect()["verdict"]
    expect((verdict["kind"], verdict["culprits"]), (kind, [culprit]), "after SIGKILL")
    return live


def ranks_can_meet(machine):
    """PyTorch and NCCL work here without ncclspy"""
    with machine.run("plain", "lost_rank", -1, "sleep", preload=False) as job:
        job.wait_for_success()


def healthy_graphs(machine):
    """healthy, with GPU progress on during capture; replays are counted"""
    with machine.run("healthy", "graph_replay", -1, env=PROGRESS) as job:
        job.wait_for_success()
        report = job.collect()
        expect(report["verdict"]["kind"], "healthy", "verdict")
        members = [member for comm in report["communicators"] for member in comm["members"]]
        expect([member["collectives"] for member in members], [10] * machine.ranks, "collectives")
        expect(warnings_of(job), [], "the preload's warnings")


def missing(machine):
    """missing: a rank sleeps; the report has the waiting line"""
    with machine.run("missing", "lost_rank", 0, "sleep") as job:
        calls = expect_fault(machine, job, "missing", 0)["verdict"]["first_divergence"]["calls"]
        files = {frame.get("file", "").split("/")[-1] for call in calls for frame in call["stack"]}
        expect("lost_rank.py" in files, True, "the script in the stack")


def mismatch(machine):
    """mismatch: a barrier against DDP's gradients"""
    with machine.run("mismatch", "failed_checkpoint", 0) as job:
        expect_fault(machine, job, "mismatch", 0)


def crashed(machine):
    """crashed: a rank is killed"""
    with machine.run("crashed", "lost_rank", 1, "die") as job:
        expect_fault(machine, job, "crashed", 1)


def skipped_replay(machine):
    """graphs: a rank skips a replay"""
    with machine.run("replay", "graph_replay", 1) as job:
        expect_fault(machine, job, "missing", 1)


def stuck_stream(machine):
    """GPU progress: a rank's stream never reaches the call"""
    with machine.run("stream", "stuck_stream", env=PROGRESS) as job:
        job.wait_for_output("is at the faulty step", times=machine.ranks)
        report = job.wait_for_report(lambda report: report["verdict"]["culprits"], timeout=45)
        expect(report["verdict"]["culprits"], [1], "culprits")
        codes = [finding["code"] for finding in report["findings"]]
        expect("STREAM_STUCK" in codes, True, f"STREAM_STUCK among {codes}")


def stuck_link(machine):
    """transport: rank 0's sockets go dead, between ranks that NCCL takes for two hosts"""
    rounds = 2
    env = TRANSPORT | OVER_SOCKETS | {"NCCLSPY_SIM_LINK": f"lose:{2 * rounds + 1}:0:0:1"}
    with machine.run("link", "stuck_link", "cut", rounds, env=env, apart=True) as job:
        job.wait_for_output("is at the faulty step", times=machine.ranks)
        live = job.wait_for_report(lambda report: report["verdict"]["stuck_links"], timeout=45)
        job.kill()
        for when, report in (("live", live), ("after SIGKILL", job.collect())):
            links = [
                (link["sender"], link["receiver"]) for link in report["verdict"]["stuck_links"]
            ]
            expect((links, report["verdict"]["culprits"]), ([(0, 1)], []), when)


def transport_overhead(machine):
    """all-reduces between two hosts are timed, without and with transport counters"""
    rounds, pairs = (2, 1) if machine.simulated else (200, 3)
    for turn in range(2 * pairs):
        env = OVER_SOCKETS | {"NCCLSPY_TRANSPORT": turn % 2}
        with machine.run(f"timed-{turn}", "stuck_link", "time", rounds, env=env, apart=True) as job:
            job.wait_for_success()
            report = job.collect()
            expect((report["verdict"]["kind"], report["gaps"]), ("healthy", []), "the report")
            times = [line for line in job.output().splitlines() if line.startswith("rank 0 takes")]
            print(f"{'with' if turn % 2 else 'without'} the counters: {', '.join(times)}")


def long_queue(machine):
    """healthy: a queue that outlasts --stall-after but moves, with and without GPU progress"""
    for name, env in (("queue", {}), ("queue-progress", PROGRESS)):
        with machine.run(name, "long_queue", env=env) as job:
            job.wait_for_output("has queued everything", times=machine.ranks)
            while "has finished" not in job.output() and job.pids():
                kind = job.collect(stall_after=3)["verdict"]["kind"]
                expect(kind in ("healthy", "idle"), True, f"no fault in {name}, yet {kind}")
            job.wait_for_success()


def slow_gpu(machine):
    """slowdown: a rank's stream is slow, by GPU progress and by transport counters"""
    for name, env in (("slow-progress", PROGRESS), ("slow-transport", TRANSPORT)):
        with machine.run(name, "slow_gpu", env=env) as job:
            job.wait_for_success()
            slowdown = job.collect().get("slowdown", {})
            found = [slowdown.get(key) for key in ("pattern", "ranks", "timed_by")]
            expect(found, ["slow_rank", [1], "gpu"], name)
            print(f"{name}: {slowdown['summary']}")


def same_weights(machine):
    """harmless: DDP and FSDP2 learn the same weights with and without ncclspy"""

    def train(name, **options):
        with machine.run(name, "training", **options) as job:
            job.wait_for_success()
            if options.get("preload", True):
                expect(job.collect()["verdict"]["kind"], "healthy", f"verdict of {name}")
                expect(warnings_of(job), [], f"the preload's warnings in {name}")
            return sorted(line for line in job.output().splitlines() if "has the weights" in line)

    plain = train("training-plain", preload=False)
    expect(len(plain), machine.ranks, "digests")
    expect(train("training"), plain, "weights")
    expect(train("training-progress", env=PROGRESS), plain, "weights with GPU progress")
    expect(train("training-transport", env=TRANSPORT), plain, "weights with transport counters")
    nonblocking = PROGRESS | {"TORCH_NCCL_USE_COMM_NONBLOCKING": 1}
    expect(train("training-nonblocking", env=nonblocking), plain, "weights, non-blocking")


def jax_missing(machine):
    """JAX: a rank sleeps"""
    with machine.run("jax", "jax_sums", 1) as job:
        expect_fault(machine, job, "missing", 1)


def overhead(machine):
    """the overhead benchmark runs, without and with GPU progress"""
    seconds = 0.1 if machine.simulated else 3
    benchmark = [sys.executable, ROOT / "tests/bench/overhead/in_pytorch.py", "--seconds", seconds]
    for name, env in (("overhead", {}), ("overhead-progress", PROGRESS)):
        with Job(machine.folder / name, in_memory=True) as job:
            job.start(benchmark, machine.settings(job) | FREE_ON_SIMULATOR | env)
            job.wait_for_success()
            print(f"{name}:\n{job.output()}")


def suited_to(machine):
    suited = [healthy_graphs, overhead]
    if machine.ranks > 1:
        suited += [missing, mismatch, crashed, skipped_replay, stuck_stream, long_queue]
        suited += [stuck_link, transport_overhead, slow_gpu]
    if not machine.simulated:  # The simulator's kernels compute nothing.
        suited.append(same_weights)
        if machine.ranks > 1 and importlib.util.find_spec("jax"):
            suited.append(jax_missing)
    return suited
