"""Attempts and runs that share a name and a --save-dir, and nodes that share no name."""

import sys
from pathlib import Path

import pytest

from harness.findings import findings_but_slowdowns
from live.steering import LAUNCHER, PROGRAM, SteeredJob, blame, collect_files

AGENT = [sys.executable, "-S", Path(__file__).parent / "programs/agent.py"]


@pytest.fixture
def job(tmp_path):
    with SteeredJob(tmp_path, preload=False) as job:
        yield job


def start_agent(job, node, counts, id_names, *flags, ranks_per_node=2):
    variables = {
        "WORLD_SIZE": 2 * ranks_per_node,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": job.port,
    }
    variables["NCCLSPY_DIR"] = job.folder / f"segments{node}"
    wrapper = job.wrapper("--save-dir", job.saved, "--verdict-file", f"brief{node}", *flags)
    ranks = [node * ranks_per_node, (node + 1) * ranks_per_node - 1]
    job.start([*wrapper, *AGENT, PROGRAM, *ranks, counts, id_names], variables, f"node{node}")


def crash_and_restart(job, rank):
    job.wait_for_output("running", 4)
    job.wait_for(lambda: len(job.snapshots()) == 2, "both nodes to save")
    job.order(rank, "crash")
    assert blame(job.wait_for_hook()) == ("crashed", [rank])
    (job.folder / "restart.1").touch()


def test_a_restart_that_only_one_node_counts_gets_its_own_verdict_before_the_kill(job):
    start_agent(job, 0, "0,0", "a,b", "--kill-after", 4)
    start_agent(job, 1, "0,1", "a,b", "--kill-after", 4)
    crash_and_restart(job, 3)
    job.wait_for_output("running", 8)
    job.order(1, "sleep")
    assert job.wait() == [124, 124]
    assert job.told() == [("crashed", [3]), ("missing", [1])]
    for node in (0, 1):
        assert (job.folder / f"brief{node}").read_text().startswith("missing: Rank 1 ")
        assert "Rank 1 has not" in (job.folder / f"node{node}.log").read_text()
    report = collect_files(job.saved)
    assert (blame(report), report["job"]["attempt"]) == (("missing", [1]), 1)
    assert [blame(other) for other in report["other_jobs"]] == [("crashed", [3])]


def test_a_node_that_reads_the_old_id_is_of_the_new_attempt_and_is_not_blamed(job):
    start_agent(job, 0, "0,0", "a,b", "--kill-after", 4)
    start_agent(job, 1, "0,1", "a,a", "--kill-after", 4)
    crash_and_restart(job, 3)
    assert job.wait() == [124, 124]
    assert job.told() == [("crashed", [3]), ("init", [])]
    for report in (job.hook_calls()[-1][1], collect_files(job.saved)):
        assert (report["findings"][0]["code"], report["job"]["size"]) == ("STALE_UNIQUE_ID", 4)


@pytest.mark.parametrize("groups_across_nodes", [1, 2])
def test_nodes_without_a_launcher_whose_first_communicator_is_their_own(job, groups_across_nodes):
    for node in (0, 1):
        variables = {"NCCLSPY_DIR": job.folder / f"segments{node}", "UNLAUNCHED_RANKS_PER_NODE": 2}
        variables["GROUPS_ACROSS_NODES"] = groups_across_nodes
        job.run_node(2 * node, 2 * node + 1, "--save-dir", job.saved, ranks=4, env=variables)
    job.wait_for_output("running", 4)
    job.wait_for(lambda: len(job.snapshots()) == 2, "both nodes to save")
    job.order(3, "sleep")
    if groups_across_nodes > 1:  # Nothing then gives the ranks their numbers. Its stack will tell.
        job.guilty = {0, 1, 2, 3}
    report = job.wait_for_hook()
    [culprit] = report["verdict"]["culprits"]
    assert (report["verdict"]["kind"], report["job"]["size"]) == ("missing", 4)
    assert "SleepUntilOrdered" in str(report["ranks"][culprit]["inspection"])
    assert [rank["state"] for rank in report["ranks"]] == ["alive"] * 4


def test_ranks_that_turn_out_to_be_one_job_leave_one_snapshot(job):
    flags = ["--save-dir", job.saved, "--save-every", 1]
    variables = {"UNLAUNCHED_RANKS_PER_NODE": 1}
    # Until rank 0 comes, each has only a communicator of its own.
    job.run_node(1, 2, *flags, ranks=3, env=variables, stall_after=600)
    job.wait_for(lambda: len(job.snapshots()) == 2, "each rank to be saved as a job")
    variables["NCCLSPY_DIR"] = job.folder / "segments0"
    job.run_node(0, 0, *flags, ranks=3, env=variables, stall_after=600)
    job.wait_for_output("running", 3)
    job.order(0, "stop")
    job.wait_for_success()
    assert len(job.snapshots()) == 2


def test_one_runs_exception_is_not_in_the_next_runs_report(job):
    log = job.folder / "node0.log"
    first = job.run("--save-dir", job.saved, "--log", "absent.log", "--log", log)
    with log.open("a") as output:
        output.write("[rank1]: Traceback (most recent call last):\n")
        output.write('[rank1]:   File "train.py", line 9, in step\n[rank1]: ValueError: old bug\n')
    job.order(1, "fail")
    first.wait()
    for text in ("old bug", "absent.log"):
        assert text in str(collect_files(job.saved))

    job.run_node(0, 1, "--save-dir", job.saved, ranks=2, env={"ID_NAME": "second"})
    job.wait_for_output("running", 4)
    job.order(0, "stop")
    assert job.wait() == [7, 0]
    report = collect_files(job.saved)
    [earlier] = report.pop("other_jobs")
    assert (blame(report), report["gaps"]) == (("healthy", []), [])
    assert findings_but_slowdowns(report) == []
    assert "old bug" in str(collect_files("--job", earlier["job"]["id"], job.saved))


def test_a_launcher_that_outlives_its_ranks_is_not_taken_for_one(job):
    # Like torchrun under srun, it has the preload and a task's number.
    script = '"$@"; echo ranks are gone; exec sleep infinity'
    variables = {"WORLD_SIZE": 2, "SLURM_PROCID": 0}
    job.start([*job.wrapper(), "sh", "-c", script, "sh", *LAUNCHER, PROGRAM, 0, 1], variables)
    job.wait_for_output("running", 2)
    job.order(1, "fail")
    report = job.wait_for_hook()
    assert (blame(report), report["gaps"]) == (("crashed", [1]), [])


def test_a_rank_of_the_next_attempt_is_not_in_the_report_of_the_failed_one(job):
    script = '"$@"; RANK=1 LOCAL_RANK=1 sleep infinity'
    command = [*job.wrapper(), "sh", "-c", script, "sh", *LAUNCHER, PROGRAM, 0, 1]
    job.start(command, {"WORLD_SIZE": 2})
    job.wait_for_output("running", 2)
    job.order(1, "fail")
    report = job.wait_for_hook()
    assert (blame(report), report["gaps"]) == (("crashed", [1]), [])
