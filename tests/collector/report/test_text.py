import os
import pty
import re
import subprocess
import unicodedata

import pytest

from harness.reports import AWKWARD, INVALID_UTF8, PRINTER, SAMPLES, sample_report


def columns(line):
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in line)


def on_terminal(**env):
    controller, terminal = pty.openpty()
    subprocess.run([PRINTER, "text", "2", "", "healthy"], stdout=terminal, env=env, check=True)
    os.close(terminal)
    with open(controller, "rb", buffering=0) as output:
        return output.read(65536).decode()


def test_leads_with_the_answer_and_ends_with_the_next_step():
    text = sample_report("text", "mismatch")
    assert text.startswith("MISMATCH  Rank 0 diverged first, at collective #199007.\n")
    assert text.splitlines()[1].endswith("confidence: likely")
    assert re.search(
        r"^> rank 0 .*train.py:263 save_and.*\n +AllReduce 1 x float32 sum", text, re.M
    )
    assert re.search(r"^  ranks 1-3 .*train.py:204.*\n +AllReduce 264836 x float32 sum", text, re.M)
    assert re.search(r"^> #199007 +0 +AllReduce 1 x .* AllReduce 264836 x", text, re.M)
    assert text.endswith("ncclspy explain CALL_MISMATCH\n")


def test_points_at_the_users_frame_and_folds_the_frameworks():
    text = sample_report("text", "mismatch")
    assert "rank 0 (host node0, pid 100, GPU 0) called AllReduce #199007 from:" in text
    assert '> File "/srv/llm/train.py", line 263, in save_and_stop\n      > barrier\n' in text
    assert "c10d_logger" not in text


def test_a_long_path_does_not_hide_the_line():
    text = sample_report("text", "mismatch", "--width=70", text="/folder" * 5)
    assert re.search(r'File "\.\.\./.*", line 400, in <module>', text)


def test_shows_what_a_live_culprit_does():
    text = sample_report("text", "missing")
    assert re.search(r"rank 0 \(.*\) is now at:\n(.*\n)*  > .*line 88, in next_batch", text)
    assert "sleeping, 0% CPU, 12 MB/s of I/O" in text
    assert re.search(r"3 child \w+ at train.py:88", text)


def test_shows_each_edge_of_a_cycle_with_its_site():
    edges = re.findall(
        r"^> rank (\d) waits for rank (\d) .*?(?:\((assumed)\))?\s+train.py:(\d+)",
        sample_report("text", "deadlock", ranks=3),
        re.M,
    )
    assert edges == [("0", "1", "", "204"), ("1", "2", "assumed", "263"), ("2", "0", "", "204")]


def test_a_healthy_job_shows_its_counts():
    text = sample_report("text", "healthy")
    assert re.search(r"world +0-3 +199,006\n", text)
    assert re.search(r"199,006 +0-3 +train.py:204 step", text)


def test_lists_other_jobs_unless_all_are_reported():
    listed = sample_report("text", "healthy", "mismatch")
    assert re.search(r"1 other job.*\n  MISMATCH .*culprit: rank 0", listed)
    whole = sample_report("text", "--all", "healthy", "mismatch")
    assert re.findall(r"^[A-Z]+", whole, re.M) == ["HEALTHY", "MISMATCH"]
    assert "other job" not in whole


@pytest.mark.parametrize("width", [60, 80, 100, 140])
def test_fits_one_screen_whatever_it_holds(width):
    for sample in SAMPLES:
        for text in ("", "x" * 150, "長い名前 " * 20):
            jobs = [sample, *["healthy"] * 8]
            lines = sample_report("text", f"--width={width}", *jobs, ranks=24, text=text).split(
                "\n"
            )
            assert len(lines) - 1 <= 40, (sample, text)
            assert max(map(columns, lines)) <= width, (sample, text)


def test_says_how_much_of_a_huge_job_it_left_out():
    text = sample_report("text", "crowded", ranks=16384)
    assert len(text.splitlines()) <= 40
    assert "ranks 1-16383" in text
    left_out = dict(re.findall(r"and (?:[\d,]+) more (\w+) in --format (json)", text))
    assert left_out.keys() >= {"sides", "waits", "findings", "gaps", "culprits"}
    gaps_shown = len(re.findall(r"^  gap ", text, re.M))
    assert f"and {16384 - gaps_shown:,} more gaps" in text


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_jobs_text_cannot_steer_a_terminal(sample):
    text = sample_report("text", sample, sample, text=INVALID_UTF8[:3] + AWKWARD[-22:].encode())
    unprintable = {c for c in text if unicodedata.category(c) in ("Cc", "Cf", "Zl")}
    assert unprintable == {"\n"}


def test_spells_out_what_it_cannot_print():
    text = sample_report("text", "healthy", text=b"\x1b[2J\xff\xc2\x9b\xc3\xa9")
    assert "All calls match.\\x1b[2J\\xff\\u009bé\n" in text


def test_combining_accents_take_no_column():
    def report(letter):
        return sample_report("text", "healthy", "--width=70", text=f" {letter * 8}" * 12)

    assert unicodedata.normalize("NFC", report("e\u0301")) == report("\xe9")


def test_colour_only_on_a_terminal_that_wants_it():
    assert "\x1b[" in on_terminal(TERM="xterm")
    assert "\x1b[" not in on_terminal(TERM="xterm", NO_COLOR="1")
    assert "\x1b[" not in on_terminal(TERM="dumb")
    assert "\x1b[" not in sample_report("text", "healthy")
