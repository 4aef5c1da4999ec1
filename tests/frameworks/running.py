"""Runs the scripts in jobs/ as a user would, under `ncclspy run`."""

import json
import linecache
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, NCCLSPY, Job
from harness.paths import FRAMEWORKS_PYTHON

SCRIPTS = Path(__file__).parent / "jobs"
SAMPLE_STALL_AFTER = 1
TIMEOUT = 480  # The first job on a new machine compiles its framework's Python files.


@dataclass(frozen=True)
class Recipe:
    script: str
    ranks: int
    arguments: tuple = ()
    launcher: str = "torchrun"
    clone: str | None = None  # A package to take from a folder on PYTHONPATH.


RECIPES = {
    "trainer_ddp": Recipe("with_trainer.py", 2, ("ddp",)),
    "trainer_fsdp2": Recipe("with_trainer.py", 2, ("fsdp2",)),
    "accelerate": Recipe("with_accelerate.py", 3, launcher="accelerate"),
    "lightning": Recipe("with_lightning.py", 2, launcher="python"),
    "zero2": Recipe("with_deepspeed.py", 2, ("2",), launcher="deepspeed"),
    "zero3": Recipe("with_deepspeed.py", 2, ("3",)),
    "megatron_clone": Recipe("with_megatron.py", 4, clone="megatron"),
    "ddp": Recipe("with_ddp.py", 3, launcher="fork"),
    "fsdp2": Recipe("with_fsdp2.py", 3, launcher="fork"),
    "dtensor": Recipe("with_dtensor.py", 4),
    "pipeline": Recipe("with_pipeline.py", 3),
    "gloo_and_store": Recipe("with_gloo_and_store.py", 3),
}
# These only take their time, as jobs/pacing.py says.
PACED = {name: Recipe(f"{name}.py", 4, launcher="fork") for name in ("paced_ddp", "paced_pipeline")}

# Gives a node a name, a boot and a monotonic clock of its own.
ANOTHER_HOST = ["unshare", "--map-root-user", "--uts", "--mount", "--time", "--monotonic=420"]
ANOTHER_HOST += ["--fork", "sh", "-ec"]
ANOTHER_HOST += [
    """hostname "$0"
    cat /proc/sys/kernel/random/uuid >"$0.boot_id"
    mount --bind "$0.boot_id" /proc/sys/kernel/random/boot_id
    exec "$@"
    """
]


class FrameworkJob(Job):
    """Sampled whenever the test waits. No report may name a rank that is not `guilty`.

    `nodes` has the number of ranks of each node. Each has its own torchrun, `ncclspy run` and
    segment folder, and they share the folder for snapshots. Only node 0 is sampled. `forked` puts
    the quick launcher in forking/ in the place of the recipe's. With `skewed`, the other nodes
    have other clocks.
    """

    def __init__(
        self,
        folder,
        name,
        bug=None,
        guilty=(),
        ranks=None,
        nodes=None,
        flags=(),
        forked=False,
        skewed=False,
        variables=None,
    ):
        programs = FRAMEWORKS_PYTHON.parent  # py-spy is among them.
        super().__init__(folder, {"PATH": f"{programs}:{os.environ['PATH']}"}, preload=False)
        self.recipe = (RECIPES | PACED)[name]
        self.launcher = "fork" if forked else self.recipe.launcher
        self._more_variables = variables or {}
        self.ranks = ranks or self.recipe.ranks
        self.script = SCRIPTS / self.recipe.script
        self.snapshots = self.folder / "snapshots"
        self.had_real_delay = False  # A rank was so slow that `run` rightly said so.
        self._announcements = {}
        # For `run`. A healthy job has the default, and a hung one need not take that long.
        self.stall_after = 3 if bug else 10
        if bug:
            self.watch(guilty, SAMPLE_STALL_AFTER)
        else:
            self.watch_healthy(SAMPLE_STALL_AFTER)
        hook = "cat > event.part && mv event.part $NCCLSPY_EVENT.$(date +%s%N).json"
        run = [NCCLSPY, "run", "--stall-after", self.stall_after, "--save-dir", self.snapshots]
        run += [*flags, "--on-verdict", hook, "--"]
        self.segment_folders = [self.segments]
        self.run = self.start([*run, *self._command(nodes, 0)], self._variables(bug, nodes), "run")
        for node in range(1, len(nodes or ())):
            self.segment_folders.append(self.folder / f"segments{node}")
            own = {"NCCLSPY_DIR": self.segment_folders[-1]}
            host = [*ANOTHER_HOST, f"node{node}"] if skewed else []
            command = [*host, *run, *self._command(nodes, node)]
            self.start(command, self._variables(bug, nodes, node) | own, f"run{node}")

    def _command(self, nodes, node):
        ranks, job = self.ranks, [self.script, *self.recipe.arguments]
        if nodes and self.launcher != "fork":
            ranks, job = nodes[node], [f"--nnodes={len(nodes)}", f"--node-rank={node}", *job]
        launchers = {
            "python": [],
            "fork": [],
            "torchrun": ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
            + ["--master-addr=127.0.0.1", f"--master-port={self.port}"],
            "accelerate": ["-m", "accelerate.commands.launch", "--multi_gpu"]
            + [f"--num_processes={ranks}", "--main_process_ip=127.0.0.1"]
            + [f"--main_process_port={self.port}"],
            "deepspeed": ["-m", "deepspeed.launcher.runner", f"--num_gpus={ranks}"]
            + ["--hostfile=absent", "--master_addr=127.0.0.1", f"--master_port={self.port}"],
        }
        return [FRAMEWORKS_PYTHON, *launchers[self.launcher], *job]

    def _variables(self, bug, nodes, node=0):
        variables = {
            "PLANTED_BUG": bug,
            "NCCLSPY_SIM_DEVICES": self.ranks,
            "LD_PRELOAD": BUILD / "tests/libloopback_only.so",
            "TORCH_COMPILE_DISABLE": 1,  # Triton's kernels are not simulated.
            "CUDA_HOME": self.folder / "no-toolkit",  # So that no job comes to need nvcc.
            "HF_HUB_OFFLINE": 1,
            "DO_NOT_TRACK": 1,
            # The frameworks then neither read the user's settings nor leave caches there.
            "HOME": self.folder,
            "XDG_CACHE_HOME": None,
            "HF_HOME": None,
            "PYTHONDONTWRITEBYTECODE": None,  # Each rank would compile each framework anew.
        }
        if self.launcher in ("python", "fork"):
            variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port}
        variables = self.torch_environment(variables | self._more_variables, computes=True)
        path = [variables["PYTHONPATH"]]
        if self.launcher == "fork":
            nodes = nodes or [self.ranks]
            variables |= {"FORKED_RANKS": nodes[node], "FIRST_FORKED_RANK": sum(nodes[:node])}
            variables["WORLD_SIZE"] = self.ranks
            path.append(SCRIPTS.with_name("forking"))
        if package := self.recipe.clone:
            (installed,) = FRAMEWORKS_PYTHON.parents[1].glob(f"lib/*/site-packages/{package}")
            path.append(self.folder / "clone")
            path[-1].mkdir()
            (path[-1] / package).symlink_to(installed)
        return variables | {"PYTHONPATH": ":".join(map(str, path))}

    def printed(self):
        """What `run` and the preload have printed, apart from where the snapshot went."""
        return "".join(re.findall(r"ncclspy(?:\[\d+\])?:(?! snapshot saved:).*\n", self.output()))

    def announcements(self):
        """The reports that `run` has announced, oldest first. Each is judged like a sample."""
        for file in sorted(self.folder.glob("verdict.*.json")):
            if file not in self._announcements:
                report = self._announcements[file] = json.loads(file.read_text())
                # `run` read the evidence a little before it had inspected the ranks and reported.
                age = time.time() - report["collected"] + self.stall_after
                self.had_real_delay |= self.judge(report, self.stall_after, time.monotonic() - age)
        return list(self._announcements.values())

    def wait_for_announcement(self, kind, culprits):
        def expected():
            for report in self.announcements():
                if (report["verdict"]["kind"], report["verdict"]["culprits"]) == (kind, culprits):
                    return report
                # Only a slow start may be announced first, since the user acts on what is said.
                assert report["verdict"]["kind"] in ("missing", "init", "stalled"), self.printed()

        return self.wait_for(expected, f"`run` to announce {kind} {culprits}", TIMEOUT)

    def wait_for_end(self):
        def has_ended():
            self.announcements()
            return self.run.poll() is not None

        self.wait_for(has_ended, "the job to end", TIMEOUT)
        self.announcements()
        assert self.run.returncode == 0, self.output()

    def saved_as(self, form, *flags):
        """The report of the snapshot that `run` saved."""
        result = self.run_collector(
            "--format", form, "--stall-after", self.stall_after, *flags, self.snapshots
        )
        assert result.returncode in (0, 1), result.stderr
        return result.stdout

    def saved_report(self, *flags):
        return json.loads(self.saved_as("json", *flags))


def is_at_line(call, label):
    """Whether the call came through a line in jobs/ that ends with `# line: LABEL`."""
    return any(
        linecache.getline(frame["file"], frame["line"]).endswith(f"# line: {label}\n")
        for frame in call["stack"]
        if Path(frame.get("file", "")).parent == SCRIPTS
    )
