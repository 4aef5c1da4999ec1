"""Small, full and read-only file systems, mounted in a namespace of the test's own."""

import os
import shutil
import sys

import pytest

from interpose.segments import run_program

pytestmark = pytest.mark.suite("preload")

# An id that nobody has, so that the fallback folder in /tmp is the test's own too.
UID = 2_000_000_000 + os.getpid()
JOB = """if True:
    import glob, json, os, nccl
    assert nccl.all_reduce(*nccl.ARGUMENTS) == 0
    folders = [f"{parent}/ncclspy-{os.getuid()}" for parent in ("/dev/shm", "/tmp")]
    found = [path for folder in folders for path in glob.glob(f"{folder}/*.segment")]
    print(json.dumps({path.split("/")[1]: os.path.getsize(path) for path in found}))"""


def run_with_shm(tmp_path, options, prepare="true", folder=None, job=JOB):
    """Returns the segment's size by where it went ("dev" or "tmp"), and the warnings."""
    script = f'mount -t tmpfs -o {options} test /dev/shm && {{ {prepare}; }} && exec "$@"'
    namespace = ["unshare", f"--map-user={UID}", f"--map-group={UID}", "--keep-caps", "--mount"]
    command = [*namespace, "sh", "-c", script, "sh"]
    try:
        (sizes,), warnings, _ = run_program(
            tmp_path, [*command, sys.executable, "-c", job], {"NCCLSPY_DIR": folder}
        )
    finally:
        shutil.rmtree(f"/tmp/ncclspy-{UID}", ignore_errors=True)
    return sizes, warnings


def test_the_segment_shrinks_in_dockers_default_space(tmp_path):
    assert run_with_shm(tmp_path, "size=64m") == ({"dev": 2 << 20}, [])


def test_short_jobs_beside_a_server_of_their_allocation_keep_to_an_eighth(tmp_path):
    server = """if True:
        import glob, json, os, subprocess, sys, nccl
        own = set(glob.glob("/dev/shm/*/*"))
        for _ in range(12):
            subprocess.run([sys.executable, "-c", "import nccl"], check=True)
        ended = set(glob.glob("/dev/shm/*/*")) - own
        print(json.dumps([os.path.getsize(path) for path in ended]))"""
    ended, warnings = run_with_shm(tmp_path, "size=64m", "export SLURM_JOB_ID=7", job=server)
    assert warnings == [] and len(ended) > 1 and sum(ended) <= 8 << 20


@pytest.mark.parametrize(
    ("options", "prepare", "reason"),
    [
        ("size=16m", "fallocate -l 16m /dev/shm/nccl", "too little space"),
        ("ro", "true", "Read-only file system"),
        ("size=1g", f"ln -s . /dev/shm/ncclspy-{UID}", "symbolic link"),
    ],
    ids=["full", "read-only", "link"],
)
def test_an_unusable_default_falls_back_and_a_chosen_folder_does_not(
    options, prepare, reason, tmp_path
):
    sizes, (warning,) = run_with_shm(tmp_path / "default", options, prepare)
    assert sizes == {"tmp": 16 << 20} and reason in warning
    sizes, (warning,) = run_with_shm(
        tmp_path / "chosen", options, prepare, f"/dev/shm/ncclspy-{UID}"
    )
    assert sizes == {} and reason in warning and "not recording" in warning
