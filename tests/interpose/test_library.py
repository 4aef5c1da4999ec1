"""The library as a file, and inside programs that have no use for it."""

import fcntl
import os
import re
import shutil
import subprocess
import sys

import pytest

from harness import BUILD, PRELOAD, Job
from interpose.segments import ALL_REDUCE, ALL_TO_ALL_V, BROADCAST, INIT, SHARED, run_program


def binutil(*command):
    return subprocess.run([*command, PRELOAD], check=True, capture_output=True, text=True).stdout


def test_it_needs_only_glibc():
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", binutil("readelf", "--dynamic")))
    assert "libc.so.6" in needed
    assert all(re.match(r"(libc|libdl|libpthread)\.so|ld-linux", name) for name in needed)


def test_it_exports_only_hooks():
    names = binutil("nm", "--dynamic", "--defined-only", "--format=just-symbols").split()
    families = r"nccl[A-Z]|cu(da)?Graph|_ZN4c10d|_ZN5torch8autograd"
    others = {name for name in names if not re.match(families, name)}
    hooks = {"cudaEventQuery", "dlopen", "dlsym", "dlclose", "_exit", "_Exit", "abort"}
    hooks |= {"wait", "waitpid", "waitid", "wait3", "wait4", "kill", "killpg"}
    hooks |= {"cudaDeviceSynchronize", "cudaEventSynchronize", "cudaMemcpy", "cudaMemcpy_ptds"}
    hooks |= {f"cuda{n}{s}" for n in ("StreamSynchronize", "MemcpyAsync") for s in ("", "_ptsz")}
    assert others == hooks | {"__asan_default_options"}


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "cd /proc/$$; echo fd/*; ls task | wc -l; (exit 4); echo $?; exit 3"],
        [sys.executable, "-c", "import ctypes; print(ctypes.CDLL(None).ncclAllReduce)"],
        ["make", "--eval", "all:; @echo $(shell echo made)"],
        ["git", "hash-object", "--stdin"],
    ],
    ids=["sh", "python", "make", "git"],
)
def test_ordinary_programs_are_unchanged(command, tmp_path):
    outcomes = []
    for preload in (False, True):
        with Job(tmp_path / str(preload), preload=preload) as job:
            job.start(command)
            # The loader's message names whichever module asked.
            outcomes.append((job.wait(), re.sub(r"\S+: undefined symbol", "", job.output())))
            assert not job.segments.exists()
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1]


@pytest.mark.parametrize("pipe", ["open", "closed", "full"])
def test_a_warning_into_a_pipe_neither_kills_nor_stops_the_job(pipe, tmp_path):
    script = f"""if True:
        import ctypes, signal
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        ctypes.CDLL({str(BUILD / "tests/libother_nccl_user.so")!r}).BroadcastOnce(5)"""
    env = {"LD_PRELOAD": PRELOAD, "NCCLSPY_DIR": tmp_path, "NCCLSPY_SEGMENT_SIZE": "bad"}
    ends = os.pipe()
    with open(ends[0], "rb") as reader, open(ends[1], "wb", buffering=0) as writer:
        if pipe == "closed":
            reader.close()
        elif pipe == "full":
            writer.write(bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
        subprocess.run([sys.executable, "-c", script], env=env, stderr=writer, check=True)
        writer.close()
        if pipe == "open":
            assert b"NCCLSPY_SEGMENT_SIZE" in reader.read()


def test_a_privately_loaded_module_reaches_its_own_nccl(tmp_path):
    """Nothing of NCCL is in the global scope, as with a Python extension."""
    script = f"""if True:
        import ctypes, json
        module = ctypes.CDLL({str(BUILD / "tests/libother_nccl_user.so")!r})
        module.LookUpDefault.restype = ctypes.c_void_p
        found = [bool(module.LookUpDefault(name)) for name in (b"ncclBcast", b"ncclCommShrink")]
        print(json.dumps([module.BroadcastOnce(5), *found]))"""
    printed, warnings, (segment,) = run_program(tmp_path, [sys.executable, "-c", script])
    assert (printed, warnings) == ([[0, True, False]], [])
    assert segment.ops() == [INIT, BROADCAST]


def test_two_copies_of_the_preload_do_not_hand_a_call_back_and_forth(tmp_path):
    """To the second, the first is an interposer that has the only such function in sight."""
    script = f"""if True:
        import ctypes
        nccl = ctypes.CDLL({str(SHARED["NCCL_LIBRARY"])!r})
        print([ctypes.CDLL(None).ncclCommInitAll(ctypes.byref(ctypes.c_void_p()), 1, None)])"""
    env = {"LD_PRELOAD": f"{PRELOAD}:{shutil.copy(PRELOAD, tmp_path / 'second.so')}"}
    printed, warnings, segments = run_program(tmp_path / "job", [sys.executable, "-c", script], env)
    assert (printed, warnings) == ([[0]], [])
    assert [segment.ops() for segment in segments] == 2 * [[INIT]]


def test_a_module_that_takes_an_unloaded_ones_place_reaches_its_own_nccl(tmp_path):
    """Each copy of NCCL refuses the other's communicator."""
    for name in ("libother_nccl.so", "libother_nccl_user.so"):
        content = (BUILD / "tests" / name).read_bytes()
        (tmp_path / name.replace("other", "third")).write_bytes(
            content.replace(b"libother_nccl.so", b"libthird_nccl.so")
        )
    script = f"""if True:
        import _ctypes, ctypes, json
        folders = {{"other": {str(BUILD / "tests")!r}, "third": {str(tmp_path)!r}}}
        comms, places, results = {{}}, set(), []
        for name, folder in folders.items():
            comms[name] = ctypes.c_void_p()
            nccl = ctypes.CDLL(f"{{folder}}/lib{{name}}_nccl.so")
            assert nccl.ncclCommInitAll(ctypes.byref(comms[name]), 1, None) == 0
        for name in 40 * ["other", "third"]:
            module = ctypes.CDLL(f"{{folders[name]}}/lib{{name}}_nccl_user.so")
            results.append(module.BroadcastOn(comms[name]))
            places.add(ctypes.cast(module.BroadcastOn, ctypes.c_void_p).value)
            _ctypes.dlclose(module._handle)
        print(json.dumps([results, len(places)]))"""
    ((results, places),), warnings, (segment,) = run_program(
        tmp_path / "job", [sys.executable, "-c", script]
    )
    assert places < 10, "the modules did not take each other's places"
    assert (results, warnings) == (80 * [0], [])
    assert segment.ops() == 2 * [INIT] + 80 * [BROADCAST]


def test_rccls_own_calls_are_recorded_and_get_their_arguments(tmp_path):
    """Each of the library's calls returns 0 only if its arguments are 1, 2, 3 and so on."""
    script = f"""if True:
        from ctypes import CDLL, byref, c_void_p
        rccl, comm = CDLL({str(BUILD / "tests/librccl.so")!r}), c_void_p()
        assert rccl.ncclCommInitAll(byref(comm), 1, None) == 0
        words = lambda *numbers: [c_void_p(number) for number in numbers]
        assert rccl.ncclAllReduceWithBias(*words(1, 2, 3, 4, 5), comm, *words(7, 8)) == 0
        assert rccl.ncclAlltoAllv(*words(1, 2, 3, 4, 5, 6, 7), comm, *words(9)) == 0
        assert rccl.ncclAllToAllv(*words(1, 2, 3, 4, 5, 6, 7), comm, *words(9)) == 0"""
    _, warnings, (segment,) = run_program(tmp_path, [sys.executable, "-c", script])
    assert (segment.ops(), warnings) == ([INIT, ALL_REDUCE, ALL_TO_ALL_V, ALL_TO_ALL_V], [])


def test_a_forks_call_of_the_same_name_is_only_passed_on(tmp_path):
    """Its type lies where RCCL's communicator does, and must not be taken for the awaited one."""
    script = f"""if True:
        from ctypes import CDLL, byref, c_void_p
        vccl, comm, child = CDLL({str(BUILD / "tests/libvccl.so")!r}), c_void_p(), c_void_p()
        vccl.ncclCommInitAll(byref(comm), 1, None)
        vccl.ncclCommSplit(comm, 0, 0, byref(child), None)
        assert vccl.ncclAlltoAllv(*map(c_void_p, [1, 2, 3, 4, 5, 6, 7 << 32, 8, 9, 10])) == 0"""
    _, warnings, (segment,) = run_program(tmp_path, [sys.executable, "-c", script])
    assert ALL_TO_ALL_V not in segment.ops()
    assert warnings == []
