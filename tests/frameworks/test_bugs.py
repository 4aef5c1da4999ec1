"""Everyday bugs, and what `ncclspy run` must announce for each.

To add one: put it behind `planted("NAME")` in a script in jobs/, end the guilty line with
`# line: NAME`, and add a row to BUGS. A file jobs/JOB-NAME.txt holds the whole expected report.
"""

import re
from dataclasses import dataclass

import pytest

from frameworks.reading import prose, prose_of_page, without_what_varies
from frameworks.running import SCRIPTS, is_at_line
from harness.reports import check_schema

pytestmark = pytest.mark.suite("frameworks")


@dataclass(frozen=True)
class Bug:
    job: str  # In running.RECIPES.
    name: str
    kind: str
    advice: str
    says: tuple  # Patterns for the report, in text and HTML alike.
    culprit: int = 0
    # Where the recipe has too few: two ranks that each make a new call are a tie.
    ranks: int | None = None
    line: str | None = None  # The label of the culprit's line, if that is not the bug's name.
    forked: bool = True  # Else under the recipe's own launcher.


# fmt: off
BUGS = [
    Bug("trainer_ddp", "evaluate_on_rank_0", "mismatch", "evaluate_on_every_rank",
        ("> Trainer.evaluate", "Call Trainer.evaluate on every rank", "after step 12"), ranks=3),
    Bug("trainer_ddp", "stop_alone", "mismatch", "stopped_alone",
        (r"Trainer.train > _inner_training_loop .*_finalize_training.*_run_epoch", "after step 7"),
        culprit=1, ranks=3, line="train"),
    Bug("trainer_fsdp2", "save_on_rank_0", "mismatch", "save_on_every_rank",
        ("Call Trainer.save_model on every rank",), ranks=3),
    Bug("trainer_fsdp2", "generate_unsynced", "mismatch", "synced_gpus",
        (r"> \w+\.generate", "synced_gpus=True"), culprit=1, ranks=3, line="wait"),
    Bug("accelerate", "evaluate_on_rank_0", "mismatch", "lone_call",
        ("Rank 0 called from", "Call Accelerator.gather_for_metrics on every rank"), forked=False),
    Bug("accelerate", "skip_step", "mismatch", "arrived_early",
        ("in step 8", "rank 1 had begun 14 backward passes, and ranks 0, 2 had begun 16",
         "Accelerator.backward > .*DDP gradient bucket", "All-reduce any", r"join\(\)"),
        culprit=1, line="evaluate"),
    Bug("lightning", "save_on_rank_0", "mismatch", "save_on_every_rank",
        ("Call Trainer.save_checkpoint on every rank",), ranks=3, forked=False),
    Bug("lightning", "uneven_batches", "mismatch", "epoch_ended_early",
        ("_EvaluationLoop.run.*advance", "after step 3", "limit_train_batches"),
        culprit=1, ranks=3, line="fit"),
    Bug("lightning", "log_on_rank_0", "mismatch", "log_on_every_rank",
        ("> LightningModule.log", "rank_zero_only=True", "in step 7"), ranks=3),
    Bug("zero2", "save_on_rank_0", "deadlock", "save_on_every_rank",
        ("Call DeepSpeedEngine.save_checkpoint on every rank", "in step 7"), forked=False),
    Bug("zero3", "save_on_rank_0", "mismatch", "save_on_every_rank",
        ("Call DeepSpeedEngine.save_checkpoint on every rank",), forked=False),
    Bug("megatron_clone", "save_on_rank_0", "deadlock", "save_on_every_rank",
        (r"megatron_gpt.py:\d+ main > save", "Call dist_checkpointing.save on every rank"),
        forked=False),
    Bug("dtensor", "save_on_rank_0", "mismatch", "gather_on_every_rank",
        ("> DTensor.full_tensor", "Call DTensor.full_tensor on every rank", "after step 6")),
    Bug("fsdp2", "unused_module", "mismatch", "conditional_module",
        ("Rank 1 did not [a-z ]+ module extra, unlike ranks 0, 2", "in step 7", "Run extra"),
        culprit=1, line="backward"),
    Bug("pipeline", "save_on_rank_0", "deadlock", "save_on_every_rank",
        ("Call dcp.save or async_save on every rank",)),
    Bug("pipeline", "more_microbatches", "deadlock", "pipeline_stages_differ",
        ("rank 1 ran another number of microbatches",), culprit=1, line="middle"),
    Bug("ddp", "swallowed_exception", "mismatch", "skipped_call",
        ("ended step 7", r"Rank 1 went on without the call at with_ddp.py:\d+"),
        culprit=1, line="backward"),
]
# fmt: on


def calls_of(verdict, rank):
    """The calls in which the verdict shows this rank."""
    at_divergence = [c for c in verdict["first_divergence"]["calls"] if rank in c["ranks"]]
    return at_divergence + [wait["call"] for wait in verdict["waits"] if rank in wait["waiting"]]


def check_wording(job, patterns):
    """The text that `run` printed, and the text and page that its snapshot gives."""
    text, page = (job.saved_as(form) for form in ("text", "html"))
    assert len(text.splitlines()) <= 40
    for report in prose(job.printed()), prose(text), prose_of_page(page):
        for pattern in patterns:
            assert re.search(pattern, report), report
        assert "batch_isend_irecv" not in report


def wait_for_whole_report(job, expected):
    """The hosts may still be issuing the calls that follow the divergence."""

    def actual():
        return without_what_varies(job.run_collector("--node", "--no-inspect").stdout)

    job.wait_for(lambda: actual() == expected, lambda: f"the expected text. It is:\n{actual()}")


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: f"{bug.job}-{bug.name}")
def test_run_names_the_culprit_its_line_and_the_fix(launch, bug):
    culprits = [bug.culprit]
    job = launch(bug.job, bug=bug.name, guilty=culprits, ranks=bug.ranks, forked=bug.forked)
    announced = job.wait_for_announcement(bug.kind, culprits)
    check_schema(announced)
    if (expected := SCRIPTS / f"{bug.job}-{bug.name}.txt").exists():
        wait_for_whole_report(job, expected.read_text())
    job.kill()
    check_wording(job, bug.says)
    for report in announced, job.saved_report(), job.collect():
        verdict = report["verdict"]
        assert (verdict["kind"], verdict["culprits"]) == (bug.kind, culprits), verdict
        assert verdict["advice"] == bug.advice
        assert any(is_at_line(c, bug.line or bug.name) for c in calls_of(verdict, bug.culprit))


def test_a_rank_at_a_debugger_prompt_is_said_to_be(launch):
    job = launch("ddp", bug="debugger", guilty=[1], forked=True)
    job.wait_for(lambda: "(Pdb)" in job.output(), "the prompt")
    job.wait_for(lambda: "debugger" in job.printed(), "the verdict")
    job.wait_for_announcement("missing", [1])
    job.kill()
    check_wording(job, ("in step 8", r"Rank 1 is at a debugger prompt, near with_ddp.py:\d+"))
    assert "data loading" not in prose(job.printed())


def test_ddps_list_of_parameters_without_a_gradient_is_quoted(launch):
    options = {"guilty": [1], "forked": True, "variables": {"TORCH_DISTRIBUTED_DEBUG": "INFO"}}
    job = launch("ddp", bug="unused_parameter", **options)
    job.wait_for(lambda: "find_unused_parameters=True" in job.printed(), "the verdict")
    job.kill()
    log = job.folder / "run.log"
    for inputs in [log], [job.segments, log]:
        report = prose(job.run_collector(*inputs).stdout)
        assert re.search(r"did not receive grad for rank 1: extra\.\w+, extra\.\w+", report), report
        assert "Next: Some parameters got no gradient" in report
