"""Judges each report on a live job, since `ncclspy run` announces the first fault that it sees."""

import json

from harness.lateness import LatenessMeter


class WrongBlame(Exception):
    """Not an AssertionError, which callers take for a report that has not come yet."""


class BlameCheck:
    """What a test knows of its job, and no report may contradict."""

    def __init__(self):
        self.guilty_ranks = set()
        # Pid to its launcher's rank number, which is not its global one in a job of several.
        self.guilty_processes = {}
        self.is_healthy = False  # Then a fault that names nobody is wrong too.
        self.meter = LatenessMeter()

    def judge(self, report, stall_after, asked_at):
        """Raises WrongBlame. Returns whether the report is about a real delay, and no fault.

        `asked_at` is a time.monotonic() from before the evidence was read.
        """
        verdict = report["verdict"]
        pids = {rank["rank"]: rank["pid"] for rank in report["ranks"]}
        guilty = self.guilty_ranks | {
            rank
            for rank, pid in pids.items()
            if pid in self.guilty_processes or (not pid and rank in self.guilty_processes.values())
        }
        if verdict["culprits"]:
            is_right = set(verdict["culprits"]) <= guilty
        else:
            is_right = not self.is_healthy or verdict["kind"] in ("healthy", "idle")
        if is_right:
            return False
        late = [pids.get(rank) for rank in _late_ranks(verdict, guilty)]
        since = asked_at - stall_after
        if late and all(self.meter.was_held_up(pid, stall_after / 2, since) for pid in late):
            return True
        said = {key: verdict[key] for key in ("kind", "culprits", "summary", "reasons")}
        raise WrongBlame(
            f"only {sorted(guilty) or 'nobody'} may be blamed, but with --stall-after {stall_after}"
            f" a report says {json.dumps(said, indent=1)}"
        )


def _late_ranks(verdict, guilty):
    """The ranks whose mere delay would explain the verdict. None stands for any rank."""
    if verdict["kind"] == "mismatch":  # Without their votes, a guess decided between the sides.
        absent = verdict["first_divergence"]["absent"]
        return {rank for side in absent for rank in side["ranks"]}
    if verdict["kind"] not in ("missing", "init", "stalled", "unknown"):
        return set()
    waiting = {rank for wait in verdict["waits"] for rank in wait["waiting"]}
    awaited = {rank for wait in verdict["waits"] for rank in wait["awaited"]}
    # A rank that is blamed although it waits has made a call before the others got there.
    return (set(verdict["culprits"]) - waiting - guilty) or (awaited - waiting) or {None}
