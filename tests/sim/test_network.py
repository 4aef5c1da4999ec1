"""What differs between hosts, where NCCL's data goes through sockets."""

import sys
from pathlib import Path

import pytest

from harness import SIM, Job

PROGRAM = [sys.executable, "-S", Path(__file__).with_name("scripted_rank.py")]
CLOSED = "NCCL WARN socketProgress: Connection closed by remote peer"
BUFFERED = 33 * (128 << 10)


@pytest.fixture
def job(tmp_path):
    env = {"LD_AUDIT": SIM / "redirect.so", "NCCL_COMM_ID": "127.0.0.1:1", "NCCL_DEBUG": "WARN"}
    with Job(tmp_path, env, preload=False) as job:
        yield job


def start(job, *scripts, hosts="abcd", env=None):
    own = {r: {"ACTIONS": script, "NCCL_HOSTID": hosts[r]} for r, script in enumerate(scripts)}
    return job.start_ranks(PROGRAM, len(scripts), env, own)


def release(job):
    (job.folder / "go").touch()


@pytest.mark.parametrize(
    "end, steps_only", [("die", 0), ("destroy", 0), ("abort", 0), ("die", 1), ("destroy", 1)]
)
def test_only_the_successor_in_the_ring_notices_a_ranks_end(job, end, steps_only):
    bystander = "sum start-sum await:go"
    env = {"NCCLSPY_SIM_STEPS_ONLY": steps_only}
    # Rank 1 must not take its last steps of the first sum with it.
    start(job, bystander, f"sum await:end {end}", "sum sum stream", bystander, env=env)
    job.wait_for_output(" sum -> ok", times=4)
    (job.folder / "end").touch()
    job.wait_for_output("rank 2 sum -> error 6")
    job.wait_for_output("rank 2 stream -> busy")
    release(job)
    job.wait_for_output("await:go -> ok", times=2)
    assert job.output().count(CLOSED) == 1


def test_a_successor_on_the_same_host_notices_nothing(job):
    # Ranks 1 and 3 die. Rank 0 follows the latter from another host.
    start(job, "sum sum", "sum die", "sum start-sum await:go", "sum die", hosts="abbc")
    job.wait_for_output("rank 0 sum -> error 6")
    release(job)
    job.wait_for_output("rank 2 await:go -> ok")


def test_a_receiver_gets_what_was_sent_before_a_death_and_then_the_error(job):
    dying = "send:1:8 receive:2:8 send:1:16 die"
    receiver = "receive:0:8 await:go receive:0:16 receive:0:16"
    sender = f"send:0:8 start-send:0:{2 * BUFFERED} await:end"
    ranks = start(job, dying, receiver, sender, "await:end")
    job.wait_for(lambda: ranks[0].poll() == 0)
    release(job)
    job.wait_for_output("rank 1 receive:0:16 -> error 6")
    assert "rank 1 receive:0:16 -> 16 bytes" in job.output()
    (job.folder / "end").touch()
    job.wait_for_output("await:end -> ok", times=2)


def test_a_short_send_completes_and_the_next_one_is_whole(job):
    start(job, "send:1:100 send:1:300", "receive:0:200 receive:0:300")
    job.wait_for_output("rank 1 receive:0:300 -> 300 bytes")
    assert "rank 1 receive:0:200 -> 100 bytes" in job.output()


def test_a_long_send_is_an_error_of_its_receiver(job):
    start(job, "send:1:200", "receive:0:100")
    job.wait_for_output("rank 1 receive:0:100 -> error 5")
    job.wait_for_output("rank 0 send:1:200 -> ok")
    assert job.output().count("message truncated : receiving 200 bytes instead of 100.") == 1


def test_four_mebibytes_are_buffered_and_no_more(job):
    sender = f"send:1:8 await:connected send:1:{BUFFERED} start-send:1:9 stream"
    start(job, sender, f"receive:0:8 await:go receive:0:{BUFFERED} receive:0:9")
    job.wait_for_output("rank 1 receive:0:8")
    (job.folder / "connected").touch()
    job.wait_for_output("rank 0 stream -> busy")
    release(job)
    job.wait_for_output(f"-> {BUFFERED} bytes")
    job.wait_for_output("-> 9 bytes")


def test_without_cumem_the_first_collective_holds_only_the_stream(job):
    start(job, "start-sum stream", "await:go sum", hosts="aa", env={"NCCL_CUMEM_ENABLE": 0})
    job.wait_for_output("rank 0 stream -> busy")
    release(job)
    job.wait_for_output("rank 1 sum -> ok")
