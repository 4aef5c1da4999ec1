"""The exception that a rank handles or dies of, on each CPython."""

import sys

import pytest

from harness import Job
from harness.reports import check_schema
from interpose.segments import PROGRAMS, SHARED, SUPPORTED_PYTHONS

SCRIPT = PROGRAMS / "exceptions.py"
RAISE_LINE = SCRIPT.read_text().splitlines().index("    raise error  # line: raise") + 1

# By the script's argument: the type, message and occasion of each exception on record.
EXPECTED = {
    "handled": [("OSError", "[Errno 28] No space left on device: /ckpt", "call")],
    "objects": [("Unprintable", "größe, <int>, -5, <list>", "call")],
    "long": [("ValueError", "日本語" * 44 + "...", "call")],
    "generator": [("ValueError", "outer", "call")],
    "finally": [("KeyError", "loss", "call")],
    "deep": [("ValueError", "deep", "call")],
    "repeat": [("ValueError", "same", "call")],
    "uncaught": [("RuntimeError", "secret", "uncaught")],
    "sys.exit": [("ValueError", "bad", "exit")],
    "exit_through_finally": [("ValueError", "bad", "exit"), ("ValueError", "bad", "call")],
    "os._exit": [("ValueError", "bad", "exit")],
    "clean_exit": [],
}


def run(folder, python, way, env=None, preload=True):
    """Returns its status, its output and the job."""
    with Job(folder, SHARED | (env or {}), preload) as job:
        job.start([python, SCRIPT, way])
        return job.wait(), job.output(), job


def exceptions_of(job):
    report = job.collect()
    check_schema(report)
    return report["ranks"][0].get("exceptions", [])


@pytest.mark.parametrize("python", [pytest.param(sys.executable, id="system"), *SUPPORTED_PYTHONS])
def test_it_is_recorded_and_the_program_is_unchanged(python, tmp_path):
    for way, expected in EXPECTED.items():
        *outcome, job = run(tmp_path / way, python, way)
        assert outcome == list(run(tmp_path / f"{way}.plain", python, way, preload=False)[:2])
        recorded = exceptions_of(job)
        assert [(e["type"], e["message"], e["occasion"]) for e in recorded] == expected, way
        for exception in recorded:
            innermost, *outer = exception["stack"]
            assert (innermost["function"], innermost["line"]) == ("fail", RAISE_LINE), way
            assert len(outer) == 255 if way == "deep" else 0 < len(outer) < 4, way


@pytest.mark.parametrize(
    ("value", "expected", "warns"),
    [("types", [""], False), ("0", [], False), ("typo", [""], True)],
)
def test_the_switch_keeps_messages_out_of_the_segment(value, expected, warns, tmp_path):
    _, output, job = run(tmp_path, sys.executable, "uncaught", {"NCCLSPY_EXCEPTIONS": value})
    assert [exception["message"] for exception in exceptions_of(job)] == expected
    assert b"secret" not in next(job.segments.iterdir()).read_bytes()
    assert ("NCCLSPY_EXCEPTIONS" in output) == warns


def test_another_thread_may_change_the_exception_while_it_is_read(tmp_path):
    script = """if True:
        import sys, threading, nccl
        sys.setswitchinterval(1e-6)
        shared, done = ValueError(), False
        def meddle():
            while not done:
                shared.args, shared.__traceback__ = ("x" * 300_000, [0] * 99), None
        thread = threading.Thread(target=meddle)
        thread.start()
        for number in range(1500):
            shared = ValueError(number)
            try:
                raise shared
            except ValueError:
                nccl.all_reduce(*nccl.ARGUMENTS)
        done = True"""
    with Job(tmp_path, SHARED | {"MALLOC_MMAP_THRESHOLD_": 4096}) as job:
        job.start([sys.executable, "-c", script])
        job.wait_for_success()
        assert {exception["type"] for exception in exceptions_of(job)} == {"ValueError"}
