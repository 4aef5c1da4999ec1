"""Measures how fast, and in how much memory, ncclspy-collect reads large logs of several kinds."""

import argparse
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import COLLECT, logs

RANKS = 64


def training(generator: random.Random) -> Iterator[str]:
    for step in range(20_000):
        yield (
            f"{step % RANKS}: [2026-04-12 09:{step % 60:02}:07,123] iteration {step}/500000 | "
            f"elapsed time per iteration (ms): {generator.uniform(900, 999):.1f} | "
            f"lm loss: {generator.random():.6E} | grad norm: {generator.random():.3f} |"
        )


def progress_bars(generator: random.Random) -> Iterator[str]:
    for _ in range(20):
        yield "".join(
            f"\r\x1b[32mEpoch 3: {step // 10}%|{'█' * (step // 100):10}| {step}/1000 "
            f"[01:12<00:40, {generator.uniform(3, 5):.2f}it/s]\x1b[0m"
            for step in range(1000)
        )


def nccl_calls(_: random.Random) -> Iterator[str]:
    for turn in range(300):
        for rank in range(RANKS):
            yield logs.call(rank, RANKS, 1000 + turn)


def nccl_info(generator: random.Random) -> Iterator[str]:
    for line in range(20_000):
        rank = generator.randrange(RANKS)
        route = f"{rank}[{rank % 8}] -> {rank + 1}[0] [send] via NET/IB/{line % 8}/GDRDMA"
        yield logs.nccl(rank, f"NCCL INFO Channel {line % 32:02}/0 : {route}")


def caught_exceptions(generator: random.Random) -> Iterator[str]:
    for line, text in enumerate(training(generator)):
        if line % 100 == 0:
            yield from logs.traceback(f"OSError: cannot decode sample {line}")
        yield text


def docker_records(generator: random.Random) -> Iterator[str]:
    for text in training(generator):
        yield json.dumps({"log": text + "\n", "stream": "stderr", "time": "2026-04-12T09:40:07Z"})


def docker_records_with_escapes(generator: random.Random) -> Iterator[str]:
    for text in training(generator):
        message = f'{text} "epoch" [01:12<00:40]\n'
        record = json.dumps({"log": message, "stream": "stderr", "time": "2026-04-12T09:40:07Z"})
        yield record.replace("<", "\\u003c")  # As Go's encoder writes it.


KINDS: list[Callable[[random.Random], Iterator[str]]] = [
    training,
    progress_bars,
    nccl_calls,
    nccl_info,
    caught_exceptions,
    docker_records,
    docker_records_with_escapes,
]


def write_log(path: Path, body: Iterator[str], megabytes: int) -> None:
    block = "\n".join([*body, ""]).encode()
    ending = logs.timeouts(rank for rank in range(RANKS) if rank != 37)
    with path.open("wb") as file:
        file.write("\n".join([*logs.inits(RANKS), ""]).encode())
        while file.tell() < megabytes * 1e6:
            file.write(block)
        file.write("\n".join(ending).encode())


def run(command: list[str | Path]) -> tuple[bytes, float, float]:
    """The output, the CPU seconds and the peak megabytes of a command."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def seconds_with_own_sizes(path: Path, ranks: int, form: str) -> float:
    """Every rank times out in an all-reduce of another size."""
    path.write_text("".join(f"{logs.timeout(r, numel=100 + r)[0]}\n" for r in range(ranks)))
    runs = [run([COLLECT, "--format", form, path]) for _ in range(3)]
    assert b"different element counts" in runs[0][0]
    return min(seconds for _, seconds, _ in runs)


def print_growth(path: Path) -> None:
    print("\n| Every rank has its own size | 10,000 ranks, CPU s | 100,000 ranks | Ratio |")
    print("|---|--:|--:|--:|")
    for form in ("text", "json", "html"):
        few, many = (seconds_with_own_sizes(path, ranks, form) for ranks in (10_000, 100_000))
        print(f"| {form} | {few:.2f} | {many:.2f} | {many / few:.1f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=300, help="size of each log")
    megabytes = parser.parse_args().megabytes
    print("| Log | MB | MB per CPU second | Time, as a multiple of `wc -l` | Peak memory, MB |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "job.log"
        for kind in KINDS:
            write_log(path, kind(random.Random(1)), megabytes)
            size = path.stat().st_size / 1e6
            baseline = run(["wc", "-l", path])[1]
            output, seconds, memory = run([COLLECT, "--format", "json", path])
            verdict = json.loads(output)["verdict"]
            assert verdict["culprits"] == [37], verdict
            name = kind.__name__.replace("_", " ")
            print(
                f"| {name} | {size:.0f} | {size / seconds:.0f} | {seconds / baseline:.0f} "
                f"| {memory:.0f} |",
                flush=True,
            )
        print_growth(path)


if __name__ == "__main__":
    main()
