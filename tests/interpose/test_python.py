"""Python stacks, against what each interpreter itself reports."""

import sys

import pytest

from harness import BUILD, Job
from interpose.segments import PROGRAMS, SHARED, SUPPORTED_PYTHONS, Segment, installed, run_program

MOST_FRAMES = 256
PYTHON_TRUNCATED = 1
SCRIPT = PROGRAMS / "python_stacks.py"
NATIVE_PATHS = BUILD / "tests/libnative_paths.so"
PYTHONS = [pytest.param(sys.executable, id="system"), *SUPPORTED_PYTHONS]


@pytest.mark.parametrize("python", PYTHONS)
def test_recorded_stacks_equal_the_interpreters(python, tmp_path):
    (expected,), warnings, (segment,) = run_program(tmp_path, [python, SCRIPT])
    assert warnings == []
    *calls, (frameless, earlier) = segment.all_reduces()
    assert len(calls) == len(expected)
    sites = {}
    for (stack, _), frames in zip(calls, expected):
        flags, site, recorded, native_depth = segment.stack(stack)
        assert recorded == frames[:MOST_FRAMES]
        assert bool(flags & PYTHON_TRUNCATED) == (len(frames) > MOST_FRAMES)
        assert native_depth > 5
        assert sites.setdefault(str(recorded), site) == site
    assert len(set(sites.values())) == len(sites)
    assert segment.stack(frameless)[2] == []
    assert earlier == calls[-1][0]


@pytest.mark.parametrize("python", [installed("3.8"), installed("3.14t")])
def test_other_interpreters_get_one_warning_and_native_stacks(python, tmp_path):
    (expected,), (warning,), (segment,) = run_program(tmp_path, [python, SCRIPT])
    assert "native stacks only" in warning
    assert len(segment.all_reduces()) == len(expected) + 1
    _, _, frames, native_depth = segment.stack(segment.all_reduces()[0][0])
    assert frames == [] and native_depth > 5


def through_native_paths(folder, arguments, python=sys.executable):
    """Each call's native frames."""
    command = [python, PROGRAMS / "native_paths.py", NATIVE_PATHS, *arguments]
    _, _, (segment,) = run_program(folder, command)
    return [segment.native_frames(stack) for stack, _ in segment.all_reduces()]


def test_a_python_site_has_a_native_stack_for_each_caller_and_depth(tmp_path):
    names = ["Caller", "TwinCaller", "Middle", "TwinMiddle"] * 2
    stacks = through_native_paths(tmp_path, names)
    caller, twin_caller, middle, twin_middle = stacks[:4]
    assert twin_caller[0] != caller[0] and twin_caller[1:] == caller[1:]
    assert middle[0] == caller[0] and middle[2:] == caller[1:]
    assert twin_middle == middle
    assert stacks[4:] == stacks[:4]


@pytest.mark.parametrize("python", PYTHONS)
def test_a_python_thread_without_frames_has_exact_native_stacks(python, tmp_path):
    names = ["Middle", "TwinMiddle"] * 2
    # The interpreter makes the first call from a line of its own.
    _, *stacks = through_native_paths(tmp_path, ["--frameless", "Caller", *names], python)
    middle, twin = stacks[:2]
    assert twin[0] == middle[0] and twin[1] != middle[1] and twin[2:] == middle[2:]
    assert stacks[2:] == stacks[:2]


def test_python_frames_outlast_the_room_for_native_ones(tmp_path):
    """Each path through `max` and `sorted` is another native stack under the same Python lines.

    The call is compiled afresh each time, so that no native stack stands in for another.
    """
    script = """if True:
        import nccl
        def down(path):
            if path == 1:
                return nccl.all_reduce(*nccl.ARGUMENTS)
            return (sorted if path % 2 else max)([path // 2], key=down) and 0
        for path in range(512, 1024):
            exec("down(path)")"""
    with Job(tmp_path, SHARED | {"NCCLSPY_SEGMENT_SIZE": "256K"}) as job:
        job.start([sys.executable, "-c", script])
        job.wait_for_success()
        (gap,) = job.collect()["gaps"]
    assert "no room for their native frames" in gap
    segment = Segment(*job.segments.iterdir())
    _, _, frames, native_depth = segment.stack(segment.all_reduces()[-1][0])
    assert (len(frames), native_depth) == (12, 0)


def first_stack(folder, source):
    folder.mkdir()
    (folder / "train.py").write_text(source)
    _, _, (segment,) = run_program(folder, [sys.executable, folder / "train.py"])
    return segment.stack(segment.all_reduces()[0][0])


def test_a_site_is_the_same_wherever_the_code_is_installed(tmp_path):
    source = "import nccl\nnccl.all_reduce(*nccl.ARGUMENTS)\n"
    here, there = (first_stack(tmp_path / name, source)[1] for name in ("here", "there"))
    assert here == there != first_stack(tmp_path / "moved", "\n" + source)[1]
