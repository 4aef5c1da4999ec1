"""Several `ncclspy run`, each with its own segment folder, that share --save-dir."""

import os
import signal

import pytest

from live.steering import LAUNCHER, PROGRAM, SteeredJob, blame, collect_files, wait_for_watcher


@pytest.fixture
def job(tmp_path):
    with SteeredJob(tmp_path) as job:
        yield job


def start_node(job, node, *flags, **options):
    segments = {"NCCLSPY_DIR": job.folder / f"segments{node}"}
    return job.run_node(2 * node, 2 * node + 1, *flags, ranks=4, env=segments, **options)


def wait_for_two_nodes(job):
    job.wait_for_output("running", 4)
    job.wait_for(lambda: len(list(job.folder.glob("saved*/*.ncclspy"))) == 2, "both nodes to save")


def start_two_nodes(job, *flags, save_dirs=("saved", "saved")):
    nodes = [start_node(job, n, "--save-dir", folder, *flags) for n, folder in enumerate(save_dirs)]
    wait_for_two_nodes(job)
    return nodes


def test_one_verdict_and_one_recovery_for_the_whole_job(job):
    start_two_nodes(job)
    job.order(3, "sleep")
    report = job.wait_for_hook()
    assert blame(report) == ("missing", [3])
    assert report["ranks"][3]["inspection"]["stacks"]
    assert blame(collect_files(job.saved)) == ("missing", [3])
    job.order(3, "go")
    job.wait_for_hook(2)
    job.order(0, "stop")
    job.wait_for_success()
    assert job.headlines() == ["MISSING"]
    assert [event for event, _ in job.hook_calls()] == ["verdict", "recovery"]


def test_kill_after_ends_every_node(job):
    start_two_nodes(job, "--kill-after", 1)
    job.order(0, "sleep")
    assert job.wait() == [124, 124]
    assert job.headlines() == ["MISSING"]
    job.expect_hang_saved_before_kill(0)


@pytest.mark.parametrize("ranks_go_first", [False, True])
def test_a_node_that_the_launcher_stops_after_a_kill_keeps_its_snapshot(job, ranks_go_first):
    first = start_node(job, 0, "--save-dir", "saved", "--kill-after", 1)
    # It never starts a round, and would not kill by itself.
    second = start_node(job, 1, "--save-dir", "saved", stall_after=600)
    wait_for_two_nodes(job)
    job.order(3, "sleep")
    job.wait_for(lambda: first.poll() is not None, "the first node to end")
    before = [path.read_bytes() for path in job.snapshots()]
    if ranks_go_first:
        os.kill(job.hook_calls()[0][1]["ranks"][3]["pid"], signal.SIGKILL)
    second.terminate()
    assert job.wait()[0] == 124
    assert job.headlines() == ["MISSING"]
    assert [path.read_bytes() for path in job.snapshots()] == before
    assert blame(collect_files(job.saved)) == ("missing", [3])


def test_a_rank_that_starts_during_a_round_is_read_in_it(job):
    script = """after() { until [ -e "$1" ]; do sleep 0.05; done; }
        echo ready; after early; "$@" 0 0 & after late; "$@" 1 1"""
    command = [*job.wrapper("--save-dir", "saved"), "sh", "-c", script, "sh", *LAUNCHER, PROGRAM]
    job.start(command, {"WORLD_SIZE": 4, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": job.port})
    job.wait_for_output("ready")
    leader = wait_for_watcher(job)
    job.order(3, "sleep", wait=False)  # Before it joins.
    start_node(job, 1, "--save-dir", "saved", stall_after=600)
    job.wait_for(job.snapshots, "the second node to save")
    slow_to_answer = wait_for_watcher(job, other_than=leader)
    os.kill(slow_to_answer, signal.SIGSTOP)
    (job.folder / "early").touch()
    job.wait_for(lambda: list(job.saved.glob(".*.board")), "a round to begin")

    (job.folder / "late").touch()
    job.wait_for_report(lambda report: [len(c["members"]) for c in report["communicators"]] == [2])
    os.kill(slow_to_answer, signal.SIGCONT)
    report = job.wait_for_hook()
    assert blame(report) == ("init", [3])
    assert [member["rank"] for member in report["communicators"][0]["members"]] == [0, 1, 2]


def test_a_crash_on_one_node_is_told_once(job):
    first, second = start_two_nodes(job)
    job.order(2, "crash")
    job.wait_for(lambda: second.poll() is not None, "the second node to end")
    first.terminate()
    assert job.wait() == [-signal.SIGTERM, 128 + signal.SIGKILL]
    assert [blame(report) for _, report in job.hook_calls()] == [("crashed", [2])]


def test_a_node_without_the_others_blames_nobody(job):
    start_two_nodes(job, save_dirs=("saved0", "saved1"))
    job.order(3, "sleep")
    job.wait_for_hook(2)
    verdicts = sorted(blame(report) for _, report in job.hook_calls())
    assert [culprits for _, culprits in verdicts] == [[3], []]


def test_a_blocked_folder_holds_up_neither_the_verdict_nor_the_job(job):
    job.run("--save-dir", job.saved, "--save-every", 0.2)
    job.wait_for_output("snapshot saved")  # Before that, it may still be renamed.
    [snapshot] = job.snapshots()
    while not snapshot.is_fifo():  # Opening a pipe that nobody reads blocks, as a dead mount does.
        os.mkfifo(job.saved / "pipe")
        os.replace(job.saved / "pipe", snapshot)
    job.order(1, "sleep")
    assert blame(job.wait_for_hook()) == ("missing", [1])
    assert "does not answer" in job.output()
    job.order(1, "stop")
    job.wait_for_success()
