"""A thousand processes leave no CPU for other tests, so they are a suite of their own."""

import pytest

from transport.steps import named_by, names_a_place

pytestmark = pytest.mark.suite("many-ranks")


def test_a_stuck_link_in_a_tree_of_1024_ranks(job):
    env = {"NCCL_ALGO": "Tree", "NCCLSPY_SIM_LINK": "lose:2:0:h640:h768"}
    env |= {"NCCLSPY_SEGMENT_SIZE": "256K", "NCCLSPY_SIM_DEVICES": 8}
    job.run("all-reduce --count=256", env, ranks=1024, per_host=8)
    job.wait_for(lambda: job.output().count("issued round 2") == 1024, timeout=240)
    report = job.wait_for_report(names_a_place, "--no-inspect", timeout=240)
    code, culprits, links, _ = named_by(report["verdict"])
    assert (code, culprits, len(report["ranks"])) == ("LINK_STUCK", [], 1024)
    assert [(sender // 8, receiver // 8) for sender, receiver in links] == [(80, 96)]
