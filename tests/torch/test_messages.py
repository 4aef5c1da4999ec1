"""The log reader against the messages of the oldest and newest supported PyTorch."""

import pytest

from harness.format_strings import codes_of, messages_in
from harness.paths import CACHE

pytestmark = pytest.mark.suite("torch")

# C++ builds a message from pieces. Each row has the code, the library, a piece that it must hold,
# and the line around that piece.
BOTH = [
    ("CALL_MISMATCH", "torch_cpu", "Detected mismatch between", "{}"),
    ("TIMEOUT_RENDEZVOUS", "torch_cpu", "client socket has timed out", "{}"),
    ("GLOO_TIMEOUT", "torch_cpu", "failed to pass monitoredBarrier", "Rank 1{}"),
    ("PEER_LOST", "torch_cpu", "Connection closed by peer", "[gloo/pair.cc:1] {}"),
    ("IFACE_NOT_FOUND", "torch_cpu", "Unable to find address for", "[gloo/device.cc:1] {}"),
    ("WATCHDOG_TIMEOUT", "torch_cuda", "collective operation timeout", "{}"),
    ("SYSTEM_ERROR", "torch_cuda", "ncclSystemError: ", "{}"),
    ("CUDA_OOM", "c10_cuda", "out of memory. Tried", "{}"),
]
PIECES = {
    "torch-2.1": [
        *BOTH,
        ("NCCL_COMM_ABORT", "torch_cuda", "entire process down", "{}"),
        ("CUDA_VIS_DEV", "torch_cuda", "no GPUs found", "{}"),
    ],
    "torch": [
        *BOTH,
        ("WATCHDOG_TIMEOUT", "torch_cuda", "Operation timed out after", "[TC][rank=1][name=0] {}"),
        ("NCCL_COMM_ABORT", "torch_cuda", "Aborting process on", "{}"),
        ("STORE_ERR", "torch_cpu", "wait timeout after", "{}"),
        ("PEER_LOST", "torch_cpu", "likely closed", "{}"),
    ],
}


@pytest.mark.parametrize("release", PIECES)
def test_each_code_fires_on_the_librarys_own_words(release):
    (folder,) = CACHE.glob(f"{release}/lib/python*/site-packages/torch/lib")
    for code, name, words, line in PIECES[release]:
        pieces = [p.replace("{}", "2") for p in messages_in(folder / f"lib{name}.so", words)]
        assert code in codes_of(line.format(piece) for piece in pieces), (words, pieces)
