import json

import jsonschema
import pytest

from harness.reports import AWKWARD, INVALID_UTF8, SAMPLES, check_schema, sample_report


def report_of(*arguments, **options):
    return json.loads(sample_report("json", *arguments, **options))


@pytest.mark.parametrize("sample", SAMPLES)
def test_follows_the_schema(sample):
    check_schema(report_of(sample, "healthy", ranks=2))


@pytest.mark.parametrize("change", [{"kind": "fine"}, {"culprits": ["0"]}, {"undocumented": 1}])
def test_the_schema_check_can_fail(change):
    report = report_of("bare")
    report["verdict"].update(change)
    with pytest.raises(jsonschema.ValidationError):
        check_schema(report)


def test_a_mismatch_has_both_calls_with_stacks_innermost_first():
    report = report_of("mismatch")
    divergence = report["verdict"]["first_divergence"]
    assert (divergence["communicator"], divergence["index"]) == ("c0", 199007)
    calls = [(c["ranks"], c["op"], c["count"], c["dtype"]) for c in divergence["calls"]]
    assert calls == [([0], "AllReduce", 1, "float32"), ([1, 2, 3], "AllReduce", 264836, "float32")]
    culprit = divergence["calls"][0]
    assert [culprit["stack"][i]["function"] for i in (0, -1)] == ["barrier", "<module>"]
    assert culprit["user_frame"]["line"] == 263
    assert "same calls" in report["findings"][0]["fix"]
    assert report["communicators"][0]["members"][3]["collectives"] == 199007
    assert report["sites"][0]["counts"] == [{"ranks": [0, 1, 2, 3], "calls": 199006}]
    assert report["ranks"][3]["nccl_version"] == "2.28.3"


def test_absent_ranks_are_not_among_the_calls():
    report = report_of("missing")
    divergence = report["verdict"]["first_divergence"]
    assert [call["ranks"] for call in divergence["calls"]] == [[1, 2, 3]]
    assert [(a["ranks"], a["last_call"]["index"]) for a in divergence["absent"]] == [([0], 199006)]
    assert report["ranks"][0]["inspection"]["state"] == "sleeping"


def test_a_slowdown_is_there_only_when_there_is_one():
    assert "slowdown" not in report_of("healthy")
    slowdown = report_of("slow")["slowdown"]
    assert slowdown.items() >= {"pattern": "slow_rank", "lost_fraction": 0.23}.items()
    assert slowdown["ranks"] == [3]
    assert [slowdown["stretch"][end]["user_frame"]["line"] for end in ("from", "to")] == [263, 204]


def test_unseen_ranks_are_listed():
    assert report_of("bare")["ranks"][1] == {"rank": 1, "host": "", "pid": 0, "state": "unseen"}


def test_other_jobs_are_brief_unless_all_are_wanted():
    (brief,) = report_of("healthy", "mismatch")["other_jobs"]
    assert brief.keys() == {"job", "verdict"}
    assert brief["verdict"]["culprits"] == [0]
    report = report_of("--all", "healthy", "mismatch", ranks=2)
    check_schema(report)
    assert report["verdict"]["kind"] == "healthy"
    assert report["other_jobs"][0]["verdict"] == report_of("mismatch", ranks=2)["verdict"]


def test_the_jobs_text_survives_and_cannot_steer_a_terminal():
    text = sample_report("json", "crowded", text=AWKWARD.encode() + INVALID_UTF8)
    assert json.loads(text)["job"]["id"] == "4711" + AWKWARD + INVALID_UTF8.decode(errors="replace")
    assert text.replace("\n", "").isprintable()
