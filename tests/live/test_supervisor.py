"""`ncclspy run` leaves its command's terminal, signals and exit status alone."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import DEADLINE, NCCLSPY, PRELOAD, Job
from live.steering import wait_for_watcher

RUN = [NCCLSPY, "run", "--"]
COUNT_SIGNALS = Path(__file__).parent / "programs/count_signals.py"


@pytest.fixture
def job(tmp_path):
    with Job(tmp_path, preload=False) as job:
        yield job


def run(job, command, env=None, **options):
    options = {"capture_output": True, "text": True, "timeout": DEADLINE, **options}
    return subprocess.run(command, env=job.environment(env), cwd=job.folder, **options)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -USR1 $$"], -signal.SIGUSR1),
        (["no-such-program"], 127),
        (["/dev/null"], 126),
    ],
)
def test_the_status_is_the_commands(job, command, status):
    assert run(job, [*RUN, *command]).returncode == status


def test_input_output_and_arguments_pass_through(job):
    result = run(
        job, [*RUN, "sh", "-c", 'cat; echo "$@"', "sh", "--help", "--", "a b"], input="in\n"
    )
    assert result.stdout == "in\n--help -- a b\n"
    assert "no NCCL call was recorded" in result.stderr


def test_another_preload_is_kept(job):
    result = run(job, [*RUN, "printenv", "LD_PRELOAD"], {"LD_PRELOAD": "libm.so.6"})
    assert result.stdout == f"libm.so.6:{PRELOAD}\n"


def test_signal_dispositions_and_descriptors_are_inherited(job):
    def as_under_nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

    for show in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        plain, wrapped = (run(job, c, preexec_fn=as_under_nohup) for c in (show, [*RUN, *show]))
        assert (wrapped.returncode, wrapped.stdout) == (0, plain.stdout)


@pytest.mark.parametrize("closed", ["<&-", ">&-", "<&- >&-"])
def test_closed_descriptors_stay_closed_for_the_job(job, closed):
    show = [
        "sh",
        "-c",
        'for n in 0 1 2; do [ -e /proc/$$/fd/$n ] && open="$open $n"; done; echo $open >&2',
    ]
    closing = ["sh", "-c", f'exec "$@" {closed}', "sh"]
    plain, wrapped = (run(job, [*closing, *c]).stderr.splitlines() for c in (show, [*RUN, *show]))
    assert wrapped[:-1] == plain


@pytest.mark.parametrize(
    ("send", "closed"), [(os.kill, ""), (os.killpg, ""), (os.killpg, "<&- >&-")]
)
def test_a_signal_arrives_exactly_once(job, send, closed):
    closing = ["sh", "-c", f'exec "$@" {closed}', "sh"]
    reopening = ["sh", "-c", 'exec "$@" >&2', "sh"]
    wrapper = job.start([*closing, "setsid", *RUN, *reopening, sys.executable, COUNT_SIGNALS])
    job.wait_for_output("ready")
    for times in (1, 2):
        send(wrapper.pid, signal.SIGRTMIN)
        job.wait_for_output("got", times)
        os.kill(wrapper.pid, signal.SIGINT)  # Once this is through, the wrapper has dealt with it.
        job.wait_for_output("got 2\n", times)
    os.kill(wrapper.pid, signal.SIGRTMIN + 1)
    job.wait_for_success()
    assert job.output().count(f"got {int(signal.SIGRTMIN)}") == 2


def test_the_job_keeps_the_terminal(job):
    leader, follower = pty.openpty()
    script = (
        "trap 'echo interrupted; exit 5' INT; read -r word </dev/tty; echo read $word; read -r _"
    )
    terminal = {"stdin": follower, "stdout": follower, "stderr": follower}
    command = ["setsid", "--ctty", *RUN, "sh", "-c", script]
    with subprocess.Popen(command, env=job.environment(), cwd=job.folder, **terminal) as wrapper:
        os.close(follower)
        try:
            shown = b""
            for typed, answer in ((b"hello\n", b"read hello"), (b"\x03", b"interrupted")):
                os.write(leader, typed)
                while answer not in shown:
                    shown += os.read(leader, 1000)
            assert wrapper.wait(DEADLINE) == 5
        finally:
            os.close(leader)


def test_the_job_outlives_its_watcher(job):
    job.start([*RUN, "sh", "-c", "until [ -e end ]; do sleep 0.05; done; exit 3"])
    os.kill(wait_for_watcher(job), signal.SIGKILL)
    job.wait_for_output("the watcher has stopped")
    (job.folder / "end").touch()
    assert job.wait() == [3]
