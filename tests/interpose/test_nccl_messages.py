"""The log reader against the format strings of NVIDIA's oldest and newest supported libraries."""

import pytest

from harness.format_strings import codes_of, messages_in
from harness.logs import nccl
from interpose.test_real_nccl import wheel

pytestmark = pytest.mark.suite("preload")

# By code: words of the message in the oldest library, and in the newest. They are few, so that a
# message that is reworded around them must still be read.
WORDS = {
    "WORLD_SIZE_MISMATCH": ("mismatch in rank count", "mismatch in info"),
    "DUPLICATE_RANK": ("already checked in", "already checked in"),
    "DUPLICATE_GPU": ("Duplicate GPU", "using the same GPU"),
    "NCCL_VERSION_MISMATCH": (None, "version mismatch with remote"),
    "CONNECT_FAIL": ("exceeded retries", "exceeded error retry count"),
    "PEER_LOST": ("closed by remote peer", "closed by remote peer"),
    "MESSAGE_TRUNCATED": ("message truncated", "message truncated"),
    "CUDA_ERROR": ("Cuda failure '", "Cuda failure '"),
    "P2P_FAIL": ("failed to peer", "failed to peer"),
    "NVLS_FAIL": (None, "Failed to bind"),
    "MNNVL_TOPO_FAIL": (None, "is available but not"),
    "IFACE_NOT_FOUND": ("no socket interface", "no socket interface"),
    "IB_COMPLETION_ERROR": ("Got completion", "Got completion"),
    "SHM_FULL": ("failed to extend", "failed to extend"),
    "SHM_STALE": ("unlink shared memory", "unlink shared memory"),
    "ENOMEM": ("Failed to malloc", "Failed to malloc"),
}


def library(age):
    return wheel(age) / "lib/libnccl.so.2"


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_each_code_fires_on_the_librarys_own_words(age):
    for code, by_age in WORDS.items():
        if words := by_age[age == "newest"]:
            messages = [
                m.replace("extend x<1>", "extend /dev/shm/x")
                for m in messages_in(library(age), words)
            ]
            assert code in codes_of(nccl(0, f"a.cc:1 NCCL WARN {m}") for m in messages), messages


def test_every_form_of_the_line_that_begins_a_creation_is_read():
    messages = list(messages_in(library("newest"), "Init START"))
    assert len(messages) > 1
    for message in messages:
        line = nccl(0, "NCCL INFO " + message.replace("nranks 2", "nranks 4"))
        assert codes_of([line]) == {"INIT_INCOMPLETE"}, message
