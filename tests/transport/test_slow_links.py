"""A link that still moves, but slowly."""

import pytest


@pytest.mark.parametrize("first_slow_call", [1, 20])
def test_a_slow_link_is_a_warning_that_names_its_ends(job, first_slow_call):
    fault = {"NCCLSPY_SIM_LINK": f"slow=25:{first_slow_call}:0:2:3"}
    job.run("all-reduce --rounds=46 --count=4096 --pause-ms=20", fault)
    job.wait_for_success()
    report = job.collect()
    assert (report["verdict"]["kind"], report["verdict"]["culprits"]) == ("healthy", [])
    slowdown = report["slowdown"]
    assert (slowdown["pattern"], slowdown["ranks"]) == ("slow_link", [2, 3])
    assert slowdown["summary"].startswith("The link from rank 2 (")
