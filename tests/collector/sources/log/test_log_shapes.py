"""The same logs, as launchers, collectors, terminals and editors leave them."""

import gzip
import json
import random
import subprocess

import pytest

from harness import COLLECT
from harness.logs import call, diagnose, dump_signal, inits, timeouts, torchrun_report, traceback

# Each needs every part of some of its lines: the lines, the verdict's kind and its culprits.
LOGS = {
    "watchdog": ([*timeouts([0, 1, 3]), dump_signal(2, 76, 76)], "missing", [2]),
    "traceback": (traceback("KeyError: 'mask'") + torchrun_report(6, 1, [4, 5]), "crashed", [6]),
    "coll": (inits(3) + [call(rank, 3, 80 + rank // 2) for rank in range(3)], "mismatch", [2]),
}


def text(lines):
    return "\n".join([*lines, ""])


def prefixed(prefix):
    return lambda lines: text(prefix + line for line in lines).encode()


def wrapped(width, trim=False):
    def wrap(lines):
        pieces = [line[at : at + width] for line in lines for at in range(0, len(line), width)]
        return text(piece.rstrip() if trim else piece for piece in pieces).encode()

    return wrap


SHAPES = {
    "srun": prefixed(" 12: "),
    "pdsh": prefixed("10.1.2.3: "),
    "mpirun": prefixed("[1,1]<stderr>:"),
    "kubectl over srun": prefixed("[pod/w-1/main] 2026-04-12T09:40:07.123456789Z 1: "),
    "cri": prefixed("2026-04-12T09:40:07.1+02:00 stderr F "),
    "compose": prefixed("trainer-1  | "),
    "cloudwatch": prefixed("1775986807000\t"),
    "an unknown prefix": prefixed("job/main/9f3 INFO > "),
    "docker json": lambda lines: text(json.dumps({"log": f"{x}\n"}) for x in lines).encode(),
    "colour": lambda lines: text(f"\x1b[1;31m{x[:25]}\x1b[0m{x[25:]}" for x in lines).encode(),
    "progress bars": lambda lines: text(
        f"\r 3%|▎ | 3/99\r 4%|▍ | 4/99 [00:01, 2it/s]{x}" if x[0] in "[gTE" else x for x in lines
    ).encode(),
    "crlf with a bom": lambda lines: text(lines).replace("\n", "\r\n").encode("utf-8-sig"),
    "carriage returns only": lambda lines: "\r".join(lines).encode(),
    "pasted from a web page": lambda lines: (
        text(lines).replace(" ", "\xa0").replace('"', "\u201d").encode()
    ),
    "utf-16": lambda lines: text(lines).encode("utf-16"),
    "utf-16, big-endian": lambda lines: ("\ufeff" + text(lines)).encode("utf-16-be"),
    "invalid utf-8": lambda lines: text(lines).encode().replace(b"\n", b" \xff\xc3\n"),
    "gzip in two members": lambda lines: b"".join(
        gzip.compress(text(part).encode()) for part in (lines[:4], lines[4:])
    ),
    "wrapped at 80": wrapped(80),
    "wrapped at 101 and trimmed": wrapped(101, trim=True),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shape(shape):
    for name, (lines, kind, culprits) in LOGS.items():
        verdict = diagnose("-", stdin=SHAPES[shape](lines))["verdict"]
        assert (verdict["kind"], verdict["culprits"]) == (kind, culprits), name


@pytest.mark.parametrize("name", ["watchdog", "coll"])
def test_any_terminal_width(name):
    lines, kind, culprits = LOGS[name]
    for width in random.Random(name).sample(range(60, 125), 12):
        verdict = diagnose("-", stdin=wrapped(width, trim=True)(lines))["verdict"]
        assert (verdict["kind"], verdict["culprits"]) == (kind, culprits), width


def test_interleaved_tracebacks_keep_their_ranks():
    pairs = zip(traceback("KeyError: 'mask'", 5), traceback("RuntimeError: Broken pipe gloo", 2))
    report = diagnose("-", stdin=text(line for pair in pairs for line in pair).encode())
    assert report["verdict"]["culprits"] == [5]
    assert "run.py:31" in str(report["verdict"])


@pytest.mark.parametrize("name", ["rank{}.log", "out.{}.txt"])
def test_one_file_per_rank(tmp_path, name):
    start = inits(3)[3:]
    for rank, rest in enumerate([timeouts([0]), traceback("KeyError: 'mask'"), timeouts([2])]):
        (tmp_path / name.format(rank)).write_text(text([start[rank], *rest]))
    (tmp_path / "train.py").write_text('if "CUDA out of memory" in str(error): pass\n')
    report = diagnose(tmp_path)
    assert (report["verdict"]["kind"], report["verdict"]["culprits"]) == ("crashed", [1])
    assert "CUDA_OOM" not in str(report)


def test_a_cut_gzip_is_read_as_far_as_it_goes():
    lines, kind, _ = LOGS["watchdog"]
    packed = gzip.compress(text(lines).encode() + random.Random(1).randbytes(9000).hex().encode())
    report = diagnose("-", stdin=packed[:-2000])
    assert report["verdict"]["kind"] == kind
    assert "cut short" in str(report["gaps"])


@pytest.mark.parametrize(
    "content",
    [
        b"epoch 1 loss 0.5\ntraining finished\n",
        b"connect: Connection refused\n",
        bytes(range(256)) * 9,
    ],
)
def test_other_files_are_named_and_not_called_healthy(tmp_path, content):
    (tmp_path / "notes.txt").write_bytes(content)
    result = subprocess.run([COLLECT, tmp_path / "notes.txt"], capture_output=True, check=False)
    assert result.returncode == 2
    assert b"notes.txt" in result.stderr


def test_the_report_ends_with_the_command_that_records_the_next_run():
    log = text(LOGS["watchdog"][0]).encode()
    result = subprocess.run([COLLECT, "-"], input=log, capture_output=True, check=False)
    assert b"ncclspy run -- COMMAND" in b" ".join(result.stdout.split()[-30:])
