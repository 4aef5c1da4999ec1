"""Everyday bugs, and what `ncclspy run` must announce for each.

To add one: put it behind `planted("NAME")` in a script in jobs/, end the guilty line with
`# line: NAME`, and add a row to BUGS.
"""

import re
from dataclasses import dataclass

import pytest

from frameworks.running import is_at_line

pytestmark = pytest.mark.suite("frameworks")


@dataclass(frozen=True)
class Bug:
    job: str  # In running.RECIPES.
    name: str
    kind: str
    culprits: tuple = (0,)
    # Where the recipe has too few: two ranks that each make a new call are a tie.
    ranks: int | None = None
    says: tuple = ()  # Patterns for the printed report.


BUGS = [
    Bug("trainer_ddp", "evaluate_on_rank_0", "mismatch", ranks=3),
    Bug("trainer_fsdp2", "save_on_rank_0", "mismatch", ranks=3),
    Bug("accelerate", "evaluate_on_rank_0", "mismatch"),
    Bug("lightning", "save_on_rank_0", "mismatch", ranks=3),
    Bug("zero2", "save_on_rank_0", "deadlock"),
    Bug("zero3", "save_on_rank_0", "mismatch"),
    Bug("megatron", "save_on_rank_0", "deadlock"),
    Bug("dtensor", "save_on_rank_0", "mismatch"),
    Bug("pipeline", "save_on_rank_0", "deadlock"),
]


def calls_of(verdict, rank):
    """The calls in which the verdict shows this rank."""
    at_divergence = [c for c in verdict["first_divergence"]["calls"] if rank in c["ranks"]]
    return at_divergence + [wait["call"] for wait in verdict["waits"] if rank in wait["waiting"]]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: f"{bug.job}-{bug.name}")
def test_run_names_the_culprit_and_its_line(launch, bug):
    culprits = list(bug.culprits)
    job = launch(bug.job, bug=bug.name, guilty=culprits, ranks=bug.ranks)
    announced = job.wait_for_announcement(bug.kind, culprits)["verdict"]
    for pattern in bug.says:
        assert re.search(pattern, job.printed()), job.printed()

    job.kill()
    for verdict in announced, job.saved_report()["verdict"], job.collect()["verdict"]:
        assert (verdict["kind"], verdict["culprits"]) == (bug.kind, culprits), verdict
        for rank in culprits:
            assert any(is_at_line(call, bug.name) for call in calls_of(verdict, rank)), verdict
