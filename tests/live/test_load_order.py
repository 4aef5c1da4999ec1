"""Programs and libraries that want to be loaded before the preload."""

import subprocess

import pytest

from harness import DEADLINE, NCCLSPY, PRELOAD, SIM, Job

NCCL = SIM / "libnccl.so.2"

LINKED = """
#include <stdlib.h>
int ncclCommInitAll(void** comms, int count, const int* devices);
int main(int count, char** words) {
  void* comm;
  volatile char* bytes = malloc(1);
  const int result = ncclCommInitAll(&comm, 1, 0);
  if (count > 1) bytes[1] = 0;
  free((void*)bytes);
  return result;
}
"""
OWN_OPTIONS = 'const char* __asan_default_options(void) { return "protect_shadow_gap=0"; }'

LOADING = """
#include <dlfcn.h>
int main(int count, char** words) {
  void* library = dlopen(words[1], RTLD_NOW);
  if (!dlsym(library, "onlyTheShimHasThis")) return 9;
  void* comm;
  return ((int (*)(void**, int, const int*))dlsym(library, "ncclCommInitAll"))(&comm, 1, 0);
}
"""

SHIM = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
void* dlsym(void* handle, const char* name) {
  if (strcmp(name, "onlyTheShimHasThis") == 0) return (void*)1;
  void* (*real)(void*, const char*) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (!real) real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
  return real(handle, name);
}
"""


@pytest.fixture
def job(tmp_path):
    with Job(tmp_path, preload=False) as job:
        yield job


def build(job, name, source, *flags):
    command = ["gcc", "-xc", "-", "-xnone", "-o", job.folder / name, *flags, "-ldl"]
    subprocess.run(command, input=source.encode(), check=True)
    return job.folder / name


def run(job, *command, env=None):
    options = {"capture_output": True, "text": True, "timeout": DEADLINE, "cwd": job.folder}
    return subprocess.run(command, env=job.environment(env), **options)


def recorded(job):
    return len(list(job.segments.glob("*.segment")))


def build_with_asan(job, source):
    return build(job, "program", source, "-fsanitize=address", NCCL, f"-Wl,-rpath,{SIM}")


def test_a_program_with_address_sanitizer_is_recorded_and_still_checked(job):
    program = build_with_asan(job, LINKED)
    own_options = ["env", "ASAN_OPTIONS=detect_leaks=0"]
    for command in ([NCCLSPY, "run", "--", *own_options], [*own_options, f"LD_PRELOAD={PRELOAD}"]):
        result = run(job, *command, program)
        assert (result.returncode, result.stderr) == (0, "")
    assert recorded(job) == 2
    assert "heap-buffer-overflow" in run(job, NCCLSPY, "run", "--", program, "overflow").stderr


def test_a_program_with_sanitizer_options_of_its_own_runs_and_doctor_says_how(job):
    program = build_with_asan(job, LINKED + OWN_OPTIONS)
    result = run(job, NCCLSPY, "run", "--", program, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (result.returncode, result.stderr, recorded(job)) == (0, "", 1)
    assert "verify_asan_link_order=0" in run(job, NCCLSPY, "doctor", program).stdout


@pytest.mark.parametrize("by_path", [True, False])
def test_another_wrapper_of_dlsym_hides_nothing_and_still_works(job, by_path):
    shim = build(job, "libshim.so", SHIM, "-shared", "-fPIC")
    variables = {"LD_PRELOAD": shim if by_path else shim.name, "LD_LIBRARY_PATH": job.folder}
    result = run(job, NCCLSPY, "run", "--", build(job, "program", LOADING), NCCL, env=variables)
    assert (result.returncode, result.stderr, recorded(job)) == (0, "", 1)


def test_run_names_a_wrapper_of_dlsym_that_the_job_puts_first_again(job):
    shim = build(job, "libshim.so", SHIM, "-shared", "-fPIC")
    script = f"LD_PRELOAD={shim}:$LD_PRELOAD exec sleep infinity"
    job.start([NCCLSPY, "run", "--", "sh", "-c", script])
    job.wait_for_output(f"{shim} wraps dlsym and comes before the preload")


def test_doctor_warns_of_a_dlsym_that_comes_first(job):
    shim = build(job, "libshim.so", SHIM, "-shared", "-fPIC")
    program = build(job, "program", LOADING)

    def doctor(preloaded):
        return run(job, NCCLSPY, "doctor", program, env={"LD_PRELOAD": preloaded}).stdout

    assert "PRELOAD_UNUSABLE" in doctor(f"{shim}:{PRELOAD}")
    assert "wraps dlsym" not in doctor(f"{PRELOAD}:{shim}")
    assert "`ncclspy run` puts it there" in doctor(shim)
    build(job, "program", SHIM + LOADING)
    assert "has a dlsym of its own" in doctor(None)
