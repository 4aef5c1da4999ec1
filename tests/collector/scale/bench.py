"""The collector's benchmarks: bench.py dumps|node|scale|round [--quick]. See docs/benchmarks.md."""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BUILD, COLLECT, TORCH_PYTHON, Job
from harness.dumps import Recorder


class Run:
    """One run of a command: its output, wall and CPU seconds, and peak memory."""

    def __init__(self, command, env=None):
        with tempfile.NamedTemporaryFile("r") as usage:
            timed = ["/usr/bin/time", "-q", "-f", "%M %U %S", "-o", usage.name, *map(str, command)]
            start = time.monotonic()
            result = subprocess.run(timed, env=env, capture_output=True, text=True, check=False)
            self.seconds = time.monotonic() - start
            kibibytes, user, system = map(float, usage.read().split())
        self.output = result.stdout + result.stderr
        assert result.returncode in (0, 1), self.output[-2000:]
        self.megabytes = kibibytes * 1024 / 1e6
        self.cpu_seconds = user + system


def summarise(name, runs):
    """Prints the runs' figures, and returns their median time and highest memory."""
    times = [run.seconds for run in runs]
    seconds, megabytes = statistics.median(times), max(run.megabytes for run in runs)
    cpu = statistics.median(run.cpu_seconds for run in runs)
    spread = f"{min(times):.3f} to {max(times):.3f} in {len(runs)} runs"
    print(f"{name:<28}{seconds:8.3f} s ({spread}), {cpu:.2f} s of CPU, {megabytes:,.0f} MB")
    return seconds, megabytes


def write_dumps(folder, ranks, culprit):
    """2,000 entries of 30 frames per rank, in groups of 8, across them and over the world."""
    groups = {"0": range(ranks)}
    groups |= {str(1 + i): range(i * 8, i * 8 + 8) for i in range(ranks // 8)}
    groups |= {str(1 + ranks // 8 + i): range(i, ranks, 8) for i in range(8)}
    for rank in range(ranks):
        recorder = Recorder(rank, groups, depth=30)
        tensor, data = str(1 + rank // 8), str(1 + ranks // 8 + rank % 8)
        for step in range(100):
            for layer in range(8):
                recorder.record(tensor, "_all_gather_base", 512, line=layer, outputs=4096)
                recorder.record(tensor, "_reduce_scatter_base", 4096, line=20 + layer, outputs=512)
            for bucket in range(3):
                recorder.record(data, "all_reduce", 1000 + bucket, line=40)
            if step < 99 or rank != culprit:
                recorder.record("0", "all_reduce", 1, done=step < 99, line=50)
        recorder.write(folder)


def bench_dumps(folder, quick):
    ranks = 64 if quick else 256
    culprit = ranks * 5 // 8 + 1
    write_dumps(folder, ranks, culprit)
    ours = [Run([COLLECT, folder]) for _ in range(3)]
    peer = Run([TORCH_PYTHON.parent / "torchfrtrace", folder, "--prefix", "trace_"])
    ours += [Run([COLLECT, folder]) for _ in range(3)]
    print(f"Flight Recorder pickles, {ranks} ranks x 2,000 entries")
    seconds, megabytes = summarise("ncclspy-collect", ours)
    summarise("torchfrtrace", [peer])
    print(
        f"{peer.seconds / seconds:.0f}x faster, in 1/{peer.megabytes / megabytes:.0f} of the memory"
    )
    expect_verdict(ours[0], "missing", culprit)
    assert "Not all ranks joining" in peer.output, peer.output[-2000:]


def bench_node(folder, quick):
    with Job(folder) as job:
        job.torchrun(Path(__file__).with_name("fill_segments.py"), ranks=8)
        job.wait_for(lambda: job.output().count("filled") == 8, "full segments", timeout=600)
        environment = job.environment({"LD_PRELOAD": None})
        command = [COLLECT, "--node", "--format", "json"]
        runs = [Run(command, environment) for _ in range(5 if quick else 21)]
    assert "c10d::" in runs[0].output, "libtorch's frames have no symbols"
    report = json.loads(runs[0].output)
    calls = sum(group["members"][0]["collectives"] for group in report["communicators"])
    print(f"8 live PyTorch ranks, {calls:,} collectives each, verdict {report['verdict']['kind']}")
    summarise("ncclspy-collect --node", runs)


def make_snapshots(folder, ranks, fault="missing"):
    """Returns the folder that it has filled, and the culprit."""
    path = folder / f"{fault}-{ranks}"
    path.mkdir()
    return path, int(
        subprocess.check_output([BUILD / "tests/make_snapshots", path, str(ranks), fault])
    )


def megabytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e6


def expect_verdict(run, fault, culprit):
    start = {
        "missing": rf"MISSING\s+Rank {culprit}\b",
        "mismatch": rf"MISMATCH\s+Rank {culprit}\b",
        "stall": r"STALLED\s",
        "old-mismatch": rf"MISMATCH\s+Rank {culprit}\b",
        "none": r"HEALTHY\s",
        "all-to-all-missing": rf"MISSING\s+Rank {culprit}\b",
        "all-to-all-sizes": rf"MISMATCH\s+Rank {culprit}\b",
    }[fault]
    assert re.match(start, run.output), run.output
    assert "could not be read" not in run.output, run.output


def compare_sizes(folder, fault, sizes, heading, quick, formats=()):
    """Times a job against a smaller one of its kind."""
    jobs = [make_snapshots(folder, ranks, fault) for ranks in sizes]
    os.sync()
    rounds = [[Run([COLLECT, path]) for path, _ in jobs] for _ in range(1 if quick else 3)]
    print(f"{heading}, a file per node, at most {megabytes_in(jobs[-1][0]):.0f} MB")
    small, large = (summarise(f"{ranks:,} ranks", runs) for ranks, runs in zip(sizes, zip(*rounds)))
    lines = rounds[0][-1].output.count("\n")
    print(
        f"{large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.1f}x the memory, {lines} lines"
    )
    for name in formats:
        report = [COLLECT, jobs[-1][0], "--format", name, "-o", folder / "report"]
        summarise(f"{sizes[-1]:,} ranks, as {name}", [Run(report)])
    for (path, culprit), run in zip(jobs, rounds[0]):
        expect_verdict(run, fault, culprit)
        shutil.rmtree(path)


def bench_scale(folder, quick):
    compare_sizes(folder, "missing", (1632, 16384), "Snapshots of 2,000 calls per rank", quick)
    sizes = (13120, 131072)
    compare_sizes(folder, "missing", sizes, "A missing rank", quick, ("json", "html", "perfetto"))
    for fault, heading in [
        ("mismatch", "A mismatch"),
        ("stall", "A stall"),
        ("old-mismatch", "A mismatch 1,000 calls before the job ended"),
        ("none", "No fault"),
    ]:
        compare_sizes(folder, fault, sizes, heading, quick)
    for fault, heading in [
        ("all-to-all-missing", "An all-to-all that one rank misses"),
        ("all-to-all-sizes", "An all-to-all with one rank's sizes stale"),
    ]:
        compare_sizes(folder, fault, (256, 2048), heading, quick)


def peak_megabytes(pid):
    """Of the process and its descendants that are ncclspy's."""
    process = Path("/proc", str(pid))
    if not (process / "comm").read_text().startswith("ncclspy"):
        return 0
    kibibytes = int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])
    children = (process / "task" / str(pid) / "children").read_text().split()
    return kibibytes * 1024 / 1e6 + sum(map(peak_megabytes, children))


def time_round(folder, nodes):
    saved, template = folder / "saved", folder / "template.ncclspy"
    first_node = [sys.executable, Path(__file__).with_name("first_node.py"), nodes]
    (folder / "rehearsal").mkdir()
    with Job(folder / "rehearsal") as job:
        job.start(first_node)
        job.wait_for(lambda: job.output().count("waiting") == 8, "the first node's ranks")
        Run([COLLECT, "--node", "--save", template], job.environment({"LD_PRELOAD": None}))
    with Job(folder, preload=False) as job:
        play = [BUILD / "tests/play_nodes", saved, str(nodes), template]
        others = subprocess.Popen(play, stdout=subprocess.PIPE, text=True)
        try:
            _, culprit, size = others.stdout.readline().split()
            flags = ["--save-dir", saved, "--stall-after", 3]
            leader = job.start([BUILD / "bin/ncclspy", "run", *flags, "--", *first_node])
            seconds, answers, reads, repeats, opens = others.communicate(timeout=120)[0].split()
        finally:
            others.kill()
        megabytes = peak_megabytes(leader.pid)
        assert re.search(rf"MISSING\s+Rank {culprit}\b", job.output()), job.output()
        assert "Not seen" not in job.output(), job.output()
    print(
        f"{nodes:>5,} nodes, {int(size) / 1e6:3.0f} MB of files: "
        f"verdict after {float(seconds):.1f} s, leader {megabytes:.0f} MB; "
        f"{int(answers):,} answers, {int(reads):,} files read, "
        f"{int(repeats):,} read again, {int(opens):,} opened unread"
    )
    assert int(repeats) == 0


def bench_round(folder, quick):
    print("One round of `ncclspy run --save-dir`, 8 ranks per node with 2,000 calls each")
    for run, nodes in enumerate([205, 2048] * (1 if quick else 3)):
        (folder / str(run)).mkdir()
        time_round(folder / str(run), nodes)
        shutil.rmtree(folder / str(run))


def main():
    benchmarks = {
        "dumps": bench_dumps,
        "node": bench_node,
        "scale": bench_scale,
        "round": bench_round,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmarks[arguments.name](Path(folder), arguments.quick)


if __name__ == "__main__":
    sys.exit(main())
