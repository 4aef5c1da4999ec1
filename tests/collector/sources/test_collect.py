"""ncclspy-collect as a user meets it: arguments, inputs of every kind, and failed writes."""

import json
import os
import pickle
import pty
import resource
import subprocess

import pytest

from harness import COLLECT, NCCLSPY
from harness.dumps import Recorder


@pytest.fixture
def run(tmp_path):
    def run(*arguments, program=COLLECT, env=None, **options):
        environment = {"NCCLSPY_DIR": str(tmp_path / "segments"), "TERM": "xterm", **(env or {})}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [program, *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, env=environment, timeout=60, **options)

    return run


@pytest.fixture
def report(run):
    def report(*arguments, **options):
        result = run("--format", "json", *arguments, **options)
        assert result.returncode in (0, 1), result.stderr
        return json.loads(result.stdout)

    return report


def write_hang(folder, culprit=2, form="pickle", only_active=False, **options):
    """Four ranks in two pairs. The culprit never enters the last all-reduce."""
    folder.mkdir()
    for rank in range(4):
        recorder = Recorder(rank, {"0": range(4), "1": [0, 1], "2": [2, 3]}, **options)
        for _ in range(20):
            recorder.record(str(1 + rank // 2), "all_to_all", elements=5 + rank)
            recorder.record("0", "all_reduce")
        if rank != culprit:
            recorder.record("0", "all_reduce", done=False, line=77)
        recorder.write(folder, form, only_active)
    return folder


@pytest.fixture
def dumps(tmp_path):
    return write_hang(tmp_path / "dumps")


def blame(report):
    return report["verdict"]["kind"], report["verdict"]["culprits"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["colect"], "Did you mean collect?"),
        (["collect", "--stall-afer=3"], "Did you mean --stall-after?"),
        (["collect", "--stall"], "Did you mean --stall-after?"),
        (["collect", "--format", "jsno"], "Did you mean json?"),
        (["collect", "--stall-after", "nan"], "takes a number"),
        (["collect", "--stall-after=-1"], "takes a number"),
        (["collect", "--save"], "--save"),
        (["collect", "--job", "7", "--all"], "either --job or --all"),
        (["collect", "nowhere.log"], "nowhere.log: No such file"),
        (["collect", "a\x1b[2Jb"], "a\\x1b[2Jb"),
        (["lib", "extra"], "did not expect the argument 'extra'"),
    ],
)
def test_a_mistake_is_explained_and_exits_with_2(run, arguments, message):
    result = run(*arguments, program=NCCLSPY)
    assert (result.returncode, result.stdout) == (2, b"")
    assert message in result.stderr.decode()


def test_the_last_of_a_repeated_flag_counts_and_a_path_may_have_brackets(run, dumps, tmp_path):
    dumps.rename(tmp_path / "[a,b]")
    assert run("--format", "json", "[a,b]", "--format", "text").stdout.startswith(b"MISSING")


def test_help_has_examples_and_version_a_number(run):
    for program in (COLLECT, NCCLSPY):
        assert b"Examples:" in run("--help", program=program).stdout
        assert run("--version", program=program).stdout.startswith(b"ncclspy 0.")


def test_no_segments_gives_the_likely_reasons(run):
    result = run("--node")
    assert result.returncode == 2
    for reason in (b"not preloaded", b"another user", b"container", b"statically linked"):
        assert reason in result.stderr


@pytest.mark.parametrize("backend", ["nccl", "nccl2"])
@pytest.mark.parametrize("form", ["pickle", "pickle5", "json"])
@pytest.mark.parametrize("kept", [{}, {"ring": 5}, {"only_active": True}], ids=str)
def test_dumps_name_the_absent_rank(report, tmp_path, backend, form, kept):
    result = report(write_hang(tmp_path / "dumps", form=form, backend=backend, **kept))
    assert blame(result) == ("missing", [2])
    assert result["verdict"]["first_divergence"]["index"] == 21


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_dumps_as_windows_saves_them(report, tmp_path, encoding):
    for path in write_hang(tmp_path / "dumps", form="json").iterdir():
        path.write_text(path.read_text(), encoding=encoding)
    assert blame(report("dumps")) == ("missing", [2])


def test_a_bad_dump_is_named_and_the_rest_is_analysed(report, dumps):
    cut = dumps / "trace_0"
    cut.write_bytes(cut.read_bytes()[:900])
    (dumps / "notes.txt").write_text("buy milk\n")
    os.mkfifo(dumps / "pipe")
    (dumps / "loop").symlink_to(dumps)
    result = report(dumps)
    assert blame(result) == ("missing", [2])
    assert f"Skipped {cut}: it is cut short." in result["gaps"]
    assert any("notes.txt" in gap for gap in result["gaps"])


def test_a_pickle_is_never_run(run, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    dump = {"version": "2.10", "pg_config": {}, "entries": [MakesAFolder()]}
    (tmp_path / "trace_0").write_bytes(pickle.dumps(dump))
    result = run("trace_0")
    assert result.returncode == 2
    assert b"trace_0: its pickle holds more than plain data" in result.stderr
    assert not (tmp_path / "made").exists()


def test_two_jobs_are_kept_apart(run, report, tmp_path):
    folders = write_hang(tmp_path / "first", culprit=1), write_hang(tmp_path / "second", culprit=3)
    assert blame(report(*folders, "--job", folders[0])) == ("missing", [1])
    assert blame(report(*folders, "--job", folders[1])) == ("missing", [3])
    assert run(*folders, "--all").stdout.count(b"has not issued") == 2
    unknown = run(*folders, "--job", "third")
    assert unknown.returncode == 2
    assert b"there is no job third" in unknown.stderr


def test_a_snapshot_gives_the_same_verdict(run, report, dumps):
    direct = report(dumps, "--save", "saved")
    assert report("saved")["verdict"] == direct["verdict"]
    halves = [
        run(*pair, "--save", "-").stdout for pair in (dumps.glob("*[01]"), dumps.glob("*[23]"))
    ]
    assert report("-", input=b"".join(halves))["verdict"] == direct["verdict"]


@pytest.mark.parametrize("flag", ["--save", "-o"])
def test_a_failed_write_leaves_the_old_file(run, dumps, tmp_path, flag):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    (tmp_path / "out").write_text("old")
    result = run(dumps, flag, "out", preexec_fn=limit_file_size)
    assert result.returncode == 2
    assert b"cannot write out: File too large" in result.stderr
    assert (tmp_path / "out").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["dumps", "out"]


def test_a_full_device_exits_with_2(run, dumps):
    with open("/dev/full", "wb") as full:
        result = run(dumps, stdout=full)
    assert result.returncode == 2
    assert b"No space left" in result.stderr


def test_nothing_to_save_keeps_the_old_snapshot(run, tmp_path):
    (tmp_path / "saved").write_text("old")
    assert run("--node", "--save", "saved").returncode == 2
    assert (tmp_path / "saved").read_text() == "old"


def test_output_keeps_a_link_and_its_targets_mode(run, dumps, tmp_path):
    target = tmp_path / "target"
    target.touch(0o600)
    (tmp_path / "link").symlink_to(target)
    assert run(dumps, "-o", "link").returncode == 1
    assert target.read_text().startswith("MISSING")
    assert target.stat().st_mode & 0o777 == 0o600


def test_colour_is_only_for_a_terminal_that_wants_it(run, dumps):
    def on_terminal(env):
        ours, theirs = pty.openpty()
        with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
            run(dumps, stdout=terminal, env=env)
            return screen.read(200)

    assert b"\x1b[" in on_terminal({})
    assert b"\x1b" not in on_terminal({"NO_COLOR": "1"})
    assert b"\x1b" not in run(dumps).stdout
