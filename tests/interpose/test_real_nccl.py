"""The hook table against NVIDIA's oldest and newest supported libraries, which need no GPU here."""

import re
import subprocess
import sys

import pytest

from harness import BUILD, PRELOAD, ROOT
from harness.paths import CACHE
from interpose.segments import PROGRAMS, run_program

pytestmark = pytest.mark.suite("preload")

# Calls that neither move data nor make, change or end a communicator.
NOT_RECORDED = re.compile(
    r"""nccl( Get(Version|UniqueId|ErrorString|LastError) | Comm(Count|CuDevice|UserRank)
      | Comm(Register|Deregister|MemStats|QueryProperties) | Mem(Alloc|Free)
      | RedOp(CreatePreMulSum|Destroy) | WinGetUserPtr | Get\w+(DevicePointer|DeviceLeInfo)
      | Param\w+ | Team\w+ | \w+CreateRequirement | LLA2ACalcSlots | ResetDebugInit\w*
      | SetEncryption )""",
    re.VERBOSE,
)
RCCL_ONLY = {"ncclAllToAll", "ncclAllToAllv", "ncclAlltoAllv", "ncclAllReduceWithBias"}


def wheel(age):
    (folder,) = CACHE.glob(f"nccl-{age}/lib/python*/site-packages/nvidia/nccl")
    return folder


def exports(library):
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", library]
    names = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    return {name for name in names if name.startswith("nccl")}


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_every_export_is_hooked_or_known_not_to_matter(age):
    unhooked = exports(wheel(age) / "lib/libnccl.so.2") - exports(PRELOAD)
    assert {name for name in unhooked if not NOT_RECORDED.fullmatch(name)} == set()


def test_every_hook_names_a_real_call():
    assert exports(PRELOAD) - exports(wheel("newest") / "lib/libnccl.so.2") == RCCL_ONLY


def test_hooks_take_what_the_newest_header_declares():
    cache = (BUILD / "CMakeCache.txt").read_text()
    cuda = re.search(r"^CUDA_INCLUDE_DIR:\w+=(.*)", cache, re.MULTILINE)[1]
    includes = [f"-I{folder}" for folder in (ROOT, wheel("newest") / "include", cuda)]
    check = ["c++", "-std=c++20", "-fsyntax-only", *includes, "-xc++", PROGRAMS / "signatures.h"]
    subprocess.run(check, check=True)


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_the_real_library_answers_the_same_through_the_preload(age, tmp_path):
    command = [sys.executable, PROGRAMS / "without_gpu.py"]
    env = {"NCCL_LIBRARY": wheel(age) / "lib/libnccl.so.2", "CUDA_VISIBLE_DEVICES": ""}
    plain, _, _ = run_program(tmp_path / "plain", command, env, preload=False)
    preloaded, warnings, (segment,) = run_program(tmp_path / "preloaded", command, env)
    assert (preloaded, warnings) == (plain, [])
    assert plain[0]["probes"] == {"ncclCommShrink": age == "newest", "ncclAllToAllv": False}
    failures = [result for _, result, _ in plain[0]["results"][4:7]]
    assert [code for code, _ in segment.errors()] == failures
    assert "comm argument is NULL" in segment.errors()[-1][1]
