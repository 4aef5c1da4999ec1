"""Python stacks, against what each interpreter itself reports."""

import sys

import pytest

from harness import Job
from interpose.segments import PROGRAMS, SHARED, SUPPORTED_PYTHONS, Segment, installed, run_program

MOST_FRAMES = 256
PYTHON_TRUNCATED = 1
SCRIPT = PROGRAMS / "python_stacks.py"


@pytest.mark.parametrize("python", [pytest.param(sys.executable, id="system"), *SUPPORTED_PYTHONS])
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


def test_python_frames_outlast_the_room_for_native_ones(tmp_path):
    """Each path through `max` and `sorted` is another native stack under the same Python lines."""
    script = """if True:
        import nccl
        def down(path):
            if path == 1:
                return nccl.all_reduce(*nccl.ARGUMENTS)
            return (sorted if path % 2 else max)([path // 2], key=down) and 0
        for path in range(512, 1024):
            down(path)"""
    with Job(tmp_path, SHARED | {"NCCLSPY_SEGMENT_SIZE": "256K"}) as job:
        job.start([sys.executable, "-c", script])
        job.wait_for_success()
        (gap,) = job.collect()["gaps"]
    assert "no room for their native frames" in gap
    segment = Segment(*job.segments.iterdir())
    _, _, frames, native_depth = segment.stack(segment.all_reduces()[-1][0])
    assert (len(frames), native_depth) == (11, 0)


def first_stack(folder, source):
    folder.mkdir()
    (folder / "train.py").write_text(source)
    _, _, (segment,) = run_program(folder, [sys.executable, folder / "train.py"])
    return segment.stack(segment.all_reduces()[0][0])


def test_a_site_is_the_same_wherever_the_code_is_installed(tmp_path):
    source = "import nccl\nnccl.all_reduce(*nccl.ARGUMENTS)\n"
    here, there = (first_stack(tmp_path / name, source)[1] for name in ("here", "there"))
    assert here == there != first_stack(tmp_path / "moved", "\n" + source)[1]
