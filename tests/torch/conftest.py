import contextlib
import json
from pathlib import Path

import pytest

from harness import Job

JOBS = Path(__file__).parent / "jobs"


class TorchJob(Job):
    """One of the scripts in jobs/ under torchrun, with its log and Flight Recorder dumps."""

    def __init__(self, folder, script, arguments, ranks, guilty, env):
        super().__init__(folder)
        self.watch(guilty)
        self.script = JOBS / f"{script}.py"
        self.ranks = ranks
        self.log = self.folder / "torchrun.log"
        self.timeout_dumps = self.folder / "timeout-dumps"
        self._dumps = [self.folder / "pickles", self.folder / "json"]
        for dumps in (self.timeout_dumps, *self._dumps):
            dumps.mkdir()
        settings = {
            "TORCH_FR_DUMP_TEMP_FILE": self.timeout_dumps / "trace_",
            "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 3000,  # From a timeout to the abort.
        }
        self.torchrun(self.script, *arguments, ranks=ranks, env=settings | env)

    def wait_for_faulty_step(self):
        self.wait_for_output("is at the faulty step", times=self.ranks)

    def dump(self):
        """Has every rank dump its Flight Recorder, as a pickle and as JSON."""
        (self.folder / "dump").touch()
        self.wait_for_output("has dumped", times=self.ranks)

    def culprits_from(self, *paths):
        """Without the segments."""
        result = self.run_collector("--format=json", *paths)
        assert result.returncode in (0, 1), result.stderr
        return json.loads(result.stdout)["verdict"]["culprits"]

    def dump_culprits(self):
        return [self.culprits_from(dumps) for dumps in self._dumps]

    def line(self, name):
        lines = self.script.read_text().splitlines()
        (number,) = [n for n, text in enumerate(lines, 1) if text.endswith(f"# line: {name}")]
        return number

    def verdicts_live_and_killed(self, kind, culprits, stall_after=1):
        """Waits for this verdict, dumps, kills everything, and checks that it has not changed."""
        live = self.wait_for_verdict(kind, culprits, stall_after=stall_after, timeout=60)["verdict"]
        # A look at a live rank shows a stall seconds before the watchdog's polls do, and only the
        # polls outlast a kill.
        self.wait_for_report(
            lambda report: report["verdict"]["kind"] == kind,
            "--no-inspect",
            stall_after=stall_after,
        )
        self.dump()
        self.kill()
        dead = self.collect()["verdict"]
        assert (dead["kind"], dead["culprits"]) == (kind, culprits), dead
        return live, dead

    def is_at_line(self, verdict, rank, name):
        """Whether the rank's call at the divergence came from the line marked `name`."""
        return any(
            Path(frame["file"]).name == self.script.name and frame["line"] == self.line(name)
            for call in verdict["first_divergence"]["calls"]
            if rank in call["ranks"]
            for frame in call["stack"]
            if frame.get("file")
        )


@pytest.fixture
def torchrun(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(script, *arguments, ranks, guilty=(), **env):
            """Any sample that names a rank other than those in `guilty` fails the test."""
            return stack.enter_context(TorchJob(tmp_path, script, arguments, ranks, guilty, env))

        yield start
