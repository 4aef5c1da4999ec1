"""Which processes form a job, and jobs that are seen only in part."""

import pytest

from harness.gpus import require_gpus
from scenarios.running import PATIENT, Verdict, assert_no_fault, codes, wait_for_exits


def apart(job, name, port=0):
    """Variables for a launch with a rendezvous of its own."""
    (job.folder / name).mkdir()
    return {"NCCLSPY_SIM_DIR": job.folder / name, "MASTER_PORT": job.port + port}


def test_two_jobs_on_one_node(job):
    job.launch("SteadyTraining", ranks=2, env=apart(job, "older", port=1))
    job.wait_until(lambda r: [rank["state"] for rank in r["ranks"]] == ["alive"] * 2)
    job.launch("RankStops", "hang", ranks=3, culprit=1, env=apart(job, "newer"))
    job.wait_for_output("at hang")
    report = job.expect_live(Verdict("missing", [1], index=21))
    assert len(report["ranks"]) == 3
    [other] = job.collect(stall_after=PATIENT)["other_jobs"]
    assert (other["job"]["size"], other["verdict"]["kind"]) == (2, "healthy")
    assert_no_fault(job.collect("--job", other["job"]["id"], stall_after=PATIENT))


def test_same_command_run_twice_gives_two_jobs(job):
    wait_for_exits(job.launch("CountedCalls", ranks=2, env=apart(job, "first")))
    job.launch("RankStops", "hang", ranks=2, culprit=0, env=apart(job, "second"))
    job.wait_for_output("at hang")
    [first] = job.expect(Verdict("missing", [0], index=21))["other_jobs"]
    assert first["verdict"]["kind"] == "healthy"


def test_failed_attempt_is_reported_after_a_restart(job):
    def attempt(number):
        run = {"TORCHELASTIC_RUN_ID": "run", "TORCHELASTIC_RESTART_COUNT": number}
        return apart(job, f"attempt{number}") | run

    job.launch("RankStops", "kill", culprit=2, env=attempt(0))
    job.expect_live(Verdict("crashed", [2]))
    job.outlive_the_dead()
    job.kill()
    wait_for_exits(job.launch("CountedCalls", env=attempt(1)))
    report = job.expect_now(Verdict("crashed", [2]))
    [restart] = report["other_jobs"]
    assert (report["job"]["attempt"], restart["job"]["attempt"]) == (0, 1)
    assert restart["verdict"]["kind"] == "healthy"


def launch_trainer_with_engines(job, culprit=None):
    """Returns the second engine's processes. `culprit` is a rank of that engine."""
    require_gpus(6)
    for number, (name, seat) in enumerate([("trainer", 0), ("engine1", 1), ("engine2", 3)]):
        env = {"FIRST_SEAT": seat, "MASTER_PORT": job.port + number}
        env["CUDA_VISIBLE_DEVICES"] = f"{2 * number},{2 * number + 1}"
        own = culprit if name == "engine2" else None
        processes = job.launch("TrainerWithEngines", name, ranks=2, culprit=own, env=env)
    return processes


def test_trainer_with_engines_is_one_job(job):
    launch_trainer_with_engines(job)
    report = job.ends_healthy()
    assert (len(report["ranks"]), report["other_jobs"]) == (6, [])


def test_one_of_three_rank_zeros_is_named_by_host_and_pid(job):
    stuck = launch_trainer_with_engines(job, culprit=0)[0]
    job.wait_for_output("at hang")

    def blames_it(report):
        pids = {rank["rank"]: rank["pid"] for rank in report["ranks"]}
        return [pids[rank] for rank in report["verdict"]["culprits"]] == [stuck.pid]

    assert job.wait_until(blames_it)["verdict"]["kind"] == "missing"
    assert str(stuck.pid) in job.text()


@pytest.fixture(params=["another node", "no preload"])
def unrecorded(request, job):
    """Variables that keep a rank out of this node's segments."""
    if request.param == "no preload":
        return {"LD_PRELOAD": None}
    return {"NCCLSPY_DIR": job.folder / "elsewhere"}


def test_unrecorded_ranks_are_a_gap_and_no_fault(job, unrecorded):
    job.launch("CountedCalls", rank_env={0: unrecorded})
    report = job.ends_healthy()
    assert [rank["state"] for rank in report["ranks"]] == ["unseen"] + ["exited"] * 3
    assert any("3 of 4 ranks" in gap for gap in report["gaps"])


def test_node_that_waits_for_unseen_ranks_blames_nobody(job):
    elsewhere = {"NCCLSPY_DIR": job.folder / "elsewhere"}
    job.launch("RankStops", "hang", culprit=3, rank_env={2: elsewhere, 3: elsewhere})
    job.wait_for_output("at hang")
    job.expect_live(Verdict("unknown", [], "WAITING_ON_UNSEEN"))
    job.outlast_stall_after()
    job.expect_now(Verdict("missing", [3], index=21), job.folder / "elsewhere")


def test_healthy_job_killed_as_a_whole_has_no_culprit(job):
    job.launch("SteadyTraining")
    job.wait_until(lambda r: any(s["calls"] > 100 for s in r["sites"]), stall_after=PATIENT)
    job.kill()
    report = job.collect(stall_after=PATIENT)
    assert report["verdict"]["culprits"] == []
    assert [rank["state"] for rank in report["ranks"]] == ["dead"] * 4
    assert set(codes(report, "error")) <= {"JOB_KILLED"}
