"""Starts and steers programs/steered_job.cc, and reads what `ncclspy run` says of it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from harness import BUILD, COLLECT, DEADLINE, NCCLSPY, Job

PROGRAM = BUILD / "tests/steered_job"
SOURCE = Path(__file__).parent / "programs/steered_job.cc"
STALL_AFTER = 1
HARMLESS_ORDERS = ("go", "stop", "rest")
SLOW_START = {"INIT_INCOMPLETE", "RENDEZVOUS_INCOMPLETE", "STORE_WAIT"}
HEADLINE = re.compile(r"^ncclspy: ([A-Z]{4,}) ", re.MULTILINE)
LAUNCHER = [sys.executable, "-S", Path(__file__).parent / "programs/launcher.py"]


def line_of(marker, source=SOURCE):
    lines = source.read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"marker: {marker}"))


def collect_files(*paths):
    command = [COLLECT, "--format", "json", "--stall-after", str(STALL_AFTER), *paths]
    result = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)


def blame(report):
    return report["verdict"]["kind"], report["verdict"]["culprits"]


def error_codes(report):
    return [finding["code"] for finding in report["findings"] if finding["severity"] == "error"]


def wait_for_watcher(job, other_than=None):
    """The process id of the watcher of an `ncclspy run`."""

    def watchers():
        return [p for p in job.pids() if _name_of(p) == "ncclspy-watch" and p != other_than]

    return job.wait_for(watchers, "the watcher")[0]


def _name_of(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return ""


class SteeredJob(Job):
    """A verdict that reaches the hook fails the test if it names a rank outside `guilty`."""

    def __init__(self, folder, env=None, preload=True):
        super().__init__(folder, env, preload)
        self.saved = self.folder / "saved"
        self.hook_folder = self.folder / "hook"
        self.hook_folder.mkdir()
        self.guilty = set()
        # On a busy machine, ranks that import PyTorch really do keep each other waiting at first.
        self.starts_slowly = False

    def __exit__(self, kind, *exception):
        try:
            if kind is None:
                self.hook_calls()
        finally:
            super().__exit__(kind, *exception)

    def order(self, rank, word, wait=True):
        if word not in HARMLESS_ORDERS:
            self.guilty.add(rank)
        expected = f"rank {rank}: {word.split()[0]}\n"
        before = self.output().count(expected)
        draft = self.folder / "sim/draft"
        draft.write_text(word)
        os.replace(draft, self.folder / f"sim/order.{rank}")
        if wait:
            self.wait_for_output(expected, before + 1)

    def start_running(self, ranks=2, **options):
        processes = self.start_ranks([PROGRAM], ranks, **options)
        self.wait_for_output("running", len(processes))
        return processes

    def wrapper(self, *flags, stall_after=STALL_AFTER):
        """`ncclspy run ... --`, with a hook that keeps each report that it is given."""
        hook = f'cd {self.hook_folder} && cat >.$$ && mv .$$ "$(ls | wc -l).$$.$NCCLSPY_EVENT"'
        return [NCCLSPY, "run", "--stall-after", stall_after, "--on-verdict", hook, *flags, "--"]

    def run_node(self, first, last, *flags, ranks, env=None, stall_after=STALL_AFTER):
        """One `ncclspy run` around a launcher of ranks `first` to `last`."""
        launch = {"WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port}
        command = [*self.wrapper(*flags, stall_after=stall_after), *LAUNCHER]
        variables = {**launch, "LD_PRELOAD": None, **(env or {})}
        return self.start([*command, PROGRAM, first, last], variables, f"node{first}")

    def run(self, *flags, ranks=2, **options):
        process = self.run_node(0, ranks - 1, *flags, ranks=ranks, **options)
        self.wait_for_output("running", ranks)
        return process

    def headlines(self):
        """The kinds of the verdicts printed so far."""
        return HEADLINE.findall(self.output())

    def checked(self, report):
        """The report, unless it names an innocent rank."""
        verdict = report["verdict"]
        assert set(verdict["culprits"]) <= self.guilty, f"{verdict}\n{self.output()[-6000:]}"
        return report

    def hook_calls(self):
        """Each event with its report, leaving out a slow start and the recovery from it."""
        files = sorted(path for path in self.hook_folder.iterdir() if path.name[0] != ".")
        calls, after_slow_start = [], False
        for path in files:
            event, report = path.suffix[1:], json.loads(path.read_text())
            is_slow_start = self.starts_slowly and bool(SLOW_START & set(error_codes(report)))
            if not is_slow_start and not (after_slow_start and event == "recovery"):
                calls.append((event, self.checked(report)))
            after_slow_start = is_slow_start
        return calls

    def wait_for_hook(self, calls=1):
        self.wait_for(lambda: len(self.hook_calls()) >= calls, f"{calls} calls of the hook")
        return self.hook_calls()[calls - 1][1]

    def told(self):
        """The kind and the culprits of each verdict that the hook was given."""
        return [blame(report) for event, report in self.hook_calls() if event == "verdict"]

    def sample_while_healthy(self, stall_after, collectives):
        """Returns the reports until rank 0 has made that many. All must be healthy."""
        reports = []

        def has_made_them():
            reports.append(self.collect(stall_after=stall_after))
            assert blame(reports[-1]) == ("healthy", []), reports[-1]["verdict"]
            return reports[-1]["communicators"][0]["members"][0]["collectives"] >= collectives

        self.wait_for(has_made_them, f"{collectives} collectives")
        return reports

    def snapshots(self):
        return sorted(self.saved.glob("*.ncclspy"))

    def expect_hang_saved_before_kill(self, culprit):
        report = collect_files(self.saved)
        assert {rank["state"] for rank in report["ranks"]} == {"alive"}
        assert blame(report) == ("missing", [culprit])
        assert report["ranks"][culprit]["inspection"]["stacks"]
