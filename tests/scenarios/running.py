"""Runs the programs in this folder, and compares their reports with what the fault implies."""

import functools
import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, DEADLINE, Job, wait_for
from harness.findings import problems
from harness.gpus import real_gpus
from harness.waiting import LEAD_OF_A_CRASH

PROGRAM = BUILD / "tests/scenario"
STALL_AFTER = 3 if real_gpus() else 0.3  # Real NCCL takes seconds to connect.
# For a report on a wait that is not to count as a fault yet.
PATIENT = 600
# A wrong verdict shows only once this runs out, so shorten it while debugging.
TIMEOUT = float(os.environ.get("NCCLSPY_SCENARIO_TIMEOUT", DEADLINE / 3))


@functools.cache
def location(label):
    """The file and line that end with the comment `// @label`."""
    [found] = [
        (source.name, number)
        for source in Path(__file__).parent.glob("*.cc")
        for number, line in enumerate(source.read_text().splitlines(), 1)
        if line.endswith(f"// @{label}")
    ]
    return found


def passes_through(call, label):
    return location(label) in [(Path(f["file"]).name, f["line"]) for f in call.get("stack", [])]


def wait_for_exits(processes):
    wait_for(lambda: all(p.poll() is not None for p in processes), "ranks to end", TIMEOUT)


def all_have_issued(count, ranks):
    def accept(report):
        members = [m for comm in report["communicators"][:1] for m in comm["members"]]
        return sum(member["collectives"] >= count for member in members) >= ranks

    return accept


def codes(report, severity):
    return [finding["code"] for finding in report["findings"] if finding["severity"] == severity]


def finding(report, code):
    [found] = [finding for finding in report["findings"] if finding["code"] == code]
    return found


def call_of(report, rank):
    """What a rank issued at the first divergence."""
    [call] = [c for c in report["verdict"]["first_divergence"]["calls"] if rank in c["ranks"]]
    return call


def waits(report):
    """The edges of the wait-for graph."""
    return {
        (waiting, awaited)
        for wait in report["verdict"]["waits"]
        for waiting in wait["waiting"]
        for awaited in wait["awaited"]
    }


def assert_no_fault(report, kinds=("healthy",), may_warn=False):
    said = json.dumps([report["verdict"]["summary"], report["findings"]], indent=1)
    assert report["verdict"]["kind"] in kinds, said
    assert report["verdict"]["culprits"] == [], said
    assert codes(report, "error") == [], said
    assert may_warn or problems(report) == [], said


@dataclass
class Verdict:
    kind: str  # Several that are equally fair are joined by "|".
    culprits: list
    code: str = ""  # Of a finding with the severity `error`.
    index: int | None = None

    def fits(self, report):
        verdict = report["verdict"]
        return (
            verdict["kind"] in self.kind.split("|")
            and verdict["culprits"] == self.culprits
            and (not self.code or any(re.fullmatch(self.code, c) for c in codes(report, "error")))
            and self.index in (None, (verdict["first_divergence"] or {}).get("index"))
        )


class Scenario(Job):
    """Sampled whenever the test waits. No report may name a rank that is not guilty."""

    def launch(self, name, *arguments, ranks=4, culprit=None, guilty=None, env=None, **options):
        """`culprit` is told to misbehave, and is the one guilty rank unless `guilty` lists them."""
        self.watch(guilty or (), STALL_AFTER)
        processes = self.start_ranks(
            [PROGRAM, name, *arguments], ranks, {"CULPRIT": culprit, **(env or {})}, **options
        )
        if guilty is None:
            started = zip(options.get("only") or range(ranks), processes)
            self.blame.guilty_processes |= {p.pid: rank for rank, p in started if rank == culprit}
        return processes

    def open(self, gate):
        (self.folder / gate).touch()

    def wait_until(self, accept, stall_after=STALL_AFTER):
        return self.wait_for_report(accept, stall_after=stall_after, timeout=TIMEOUT)

    def expect_now(self, verdict, *arguments):
        report = self.collect(*arguments, stall_after=STALL_AFTER)
        assert verdict.fits(report), f"expected {verdict}, but:\n{self.text(*arguments)}"
        return report

    def expect_live(self, verdict):
        try:
            return self.wait_until(verdict.fits)
        except AssertionError:
            return self.expect_now(verdict)

    def expect(self, verdict):
        """Waits for the verdict, kills every process, and returns the report that repeats it."""
        self.expect_live(verdict)
        if verdict.kind == "crashed":
            self.outlive_the_dead()
        self.kill()
        return self.expect_now(verdict)

    def text(self, *arguments):
        result = self.run_collector("--node", "--stall-after", STALL_AFTER, *arguments)
        return result.stdout + result.stderr

    def outlive_the_dead(self):
        self._sample_for(LEAD_OF_A_CRASH)

    def outlast_stall_after(self):
        self._sample_for(2 * STALL_AFTER)

    def _sample_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.collect(stall_after=STALL_AFTER)
            time.sleep(STALL_AFTER / 6)

    def stays_healthy(self):
        """Samples for long enough that a wait could become a fault."""
        self.watch_healthy(STALL_AFTER)
        self.outlast_stall_after()

    def ends_healthy(self, may_warn=False, stall_after=STALL_AFTER):
        self.watch_healthy(stall_after)
        self.wait_for_success()
        report = self.collect(stall_after=STALL_AFTER)
        assert_no_fault(report, may_warn=may_warn)
        return report
