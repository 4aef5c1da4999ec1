"""What a parent with the preload notes of its ranks' ends, and that it is none the worse for it."""

import json
import shlex
import sys

import pytest

from harness import Job
from harness.reports import check_schema
from interpose.segments import SHARED

RANK = "import nccl, os, sys, time; print('ready', flush=True); exec(sys.argv[1])"
LAUNCHER = f"""if True:
    import ctypes, json, os, signal, subprocess, sys
    def start(then="time.sleep(600)", **options):
        command = [sys.executable, "-c", {RANK!r}, then]
        child = subprocess.Popen(command, stdout=subprocess.PIPE, **options)
        child.stdout.readline()
        return child
    SEGFAULT = "import resource; resource.setrlimit(4, (0, 0)); os.kill(os.getpid(), 11)"
"""


def launch(folder, script, env=None):
    """Returns what the launcher printed, and each recorded process's row, the oldest first."""
    with Job(folder, SHARED | (env or {})) as job:
        job.start([sys.executable, "-c", LAUNCHER + script])
        job.wait_for_success()
        return job.output().strip(), rows_of(job)


def rows_of(job):
    report = job.collect("--all", "--no-inspect")
    check_schema(report)
    return [one["ranks"][0] for one in reversed([report, *report.get("other_jobs", [])])]


@pytest.mark.parametrize(
    ("wait", "printed"),
    [
        ("os.wait()[1]", "11"),
        ("os.waitpid(pid, 0)[1]", "11"),
        ("os.wait3(0)[1]", "11"),
        ("os.wait4(pid, 0)[1]", "11"),
        ("os.waitid(os.P_PID, pid, os.WEXITED).si_status", "11"),
        ("ctypes.CDLL(None).waitpid(pid, None, 0) == pid", "True"),
    ],
)
def test_each_way_to_wait_notes_the_signal(wait, printed, tmp_path):
    script = f"    child = start(SEGFAULT); pid = child.pid; print({wait})"
    output, (row,) = launch(tmp_path, script)
    assert (output, row["signal"], "signalled" in row) == (printed, "SIGSEGV", False)


def test_a_shell_notes_it_from_its_signal_handler(tmp_path):
    rank = shlex.join([sys.executable, "-c", RANK, "os.kill(os.getpid(), 9)"])
    with Job(tmp_path, SHARED) as job:
        job.start(["bash", "-c", f"{rank} & while [ -e /proc/$! ]; do :; done; wait $!"])
        assert job.wait() == [137]
        assert rows_of(job)[0]["signal"] == "SIGKILL"


def test_a_signal_says_whether_it_answers_a_failure(tmp_path):
    script = """\
    first, second = start(), start(start_new_session=True)
    spared = start("sys.stdin.read()", stdin=-1)
    first.send_signal(signal.SIGCONT)
    first.terminate()
    first.wait()
    os.killpg(second.pid, signal.SIGKILL)
    second.wait()
    spared.communicate()
    print(os.getpid())"""
    pid, (first, second, spared) = launch(tmp_path, script)
    assert first["signalled"] == {"signal": "SIGTERM", "by_pid": int(pid), "after_failure": False}
    assert second["signalled"] == {"signal": "SIGKILL", "by_pid": int(pid), "after_failure": True}
    assert "signalled" not in spared


def test_a_stop_is_no_end_and_failed_calls_keep_their_errors(tmp_path):
    script = """\
    child = start("os.kill(os.getpid(), 19)")
    stopped = os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
    os.kill(child.pid, signal.SIGCONT)
    errors, descriptors = [child.wait()], os.listdir("/proc/self/fd")
    for call in (os.wait, lambda: os.kill(child.pid, 15), lambda: os.killpg(child.pid, 9)):
        try:
            call()
        except OSError as error:
            errors.append(error.errno)
    print(json.dumps([stopped, errors, descriptors == os.listdir("/proc/self/fd")]))"""
    output, (row,) = launch(tmp_path, script)
    assert json.loads(output) == [True, [0, 10, 3, 3], True]
    assert (row["state"], "signal" in row, "signalled" in row) == ("exited", False, False)


def test_a_rank_that_signals_its_own_group_keeps_its_lock(tmp_path):
    script = """\
    import fcntl, glob, nccl
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    (segment,) = glob.glob("segments/*")
    probe = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    print(subprocess.run([sys.executable, "-c", probe, segment], stderr=-3).returncode)"""
    assert launch(tmp_path, script)[0] == "1"


def test_other_files_with_a_childs_pid_are_left_alone(tmp_path):
    script = """\
    child = start()
    name = lambda start: f"segments/host-{child.pid}-{start}.segment"
    open(name(1), "w").write("x" * 9000)
    open("outside", "w").write("x" * 9000)
    os.symlink("../outside", name(2))
    os.mkfifo(name(3))
    child.kill()
    print(child.wait(), {open(path).read() for path in (name(1), "outside")} == {"x" * 9000})
    for start in (1, 2, 3):
        os.remove(name(start))"""
    output, (row,) = launch(tmp_path, script)
    assert (output, row["signal"]) == ("-9 True", "SIGKILL")


def test_the_switch_turns_it_off(tmp_path):
    script = "    child = start(); child.kill(); child.wait()"
    _, (row,) = launch(tmp_path, script, {"NCCLSPY_EXITS": 0})
    assert (row["state"], "signal" in row, "signalled" in row) == ("dead", False, False)
