"""Verdicts from dumps whose calls have lists of tensors, or share their numbers with Gloo's."""

import json
import subprocess

import pytest

from harness import COLLECT
from harness.dumps import Recorder
from harness.reports import check_schema

RANKS = 4
HEALTHY, STALLED = ("healthy", []), ("stalled", [])


def collect(*arguments):
    result = subprocess.run([COLLECT, *arguments], capture_output=True, timeout=60, check=False)
    assert result.returncode in (0, 1), result.stderr
    return result.stdout.decode()


@pytest.fixture
def verdict(tmp_path):
    def verdict(calls, ranks=RANKS, backend="nccl2", **options):
        """`calls(recorder, rank)` makes each rank's calls, after an all-reduce that finishes."""
        for rank in range(ranks):
            recorder = Recorder(rank, {"0": range(ranks)}, backend=backend, **options)
            recorder.record("0", "all_reduce")
            calls(recorder, rank)
            recorder.write(tmp_path)
        return json.loads(collect("--format=json", tmp_path))["verdict"]

    return verdict


def blame(verdict):
    return verdict["kind"], verdict["culprits"]


def times_ranks(sizes):
    return [size * RANKS for size in sizes]


BATCHES = {
    "allreduce_coalesced": lambda sizes: {"elements": sizes},
    "all_gather_into_tensor_coalesced": lambda s: {"elements": s, "outputs": times_ranks(s)},
    "reduce_scatter_tensor_coalesced": lambda s: {"elements": times_ranks(s), "outputs": s},
}


@pytest.mark.parametrize("name", BATCHES)
@pytest.mark.parametrize(
    ("usual", "odd"), [([6, 9], [6, 7]), ([6, 9], [9, 6]), ([6, 9], [15]), ([6], [7])], ids=str
)
def test_a_batch_with_other_tensors_is_named(verdict, name, usual, odd):
    def calls(recorder, rank):
        recorder.record("0", name, **BATCHES[name](odd if rank == 2 else usual), done=False)

    assert blame(verdict(calls)) == ("mismatch", [2])


def test_a_batch_of_one_is_the_plain_call(verdict):
    def calls(recorder, rank):
        if rank == 2:
            recorder.record("0", "all_gather_into_tensor_coalesced", [3, 0], outputs=[12, 0])
        else:
            recorder.record("0", "_all_gather_base", 3, outputs=12)

    assert blame(verdict(calls)) == HEALTHY


def test_reports_and_snapshots_show_the_tensor_that_differs(verdict, tmp_path):
    def calls(recorder, rank):
        sizes = [*range(1, 21), 70 if rank == 2 else 60, *range(1, 10)]
        recorder.record("0", "allreduce_coalesced", sizes, done=False)

    direct = verdict(calls)
    assert direct["first_divergence"]["calls"][0]["tensors"][20]["count"] == 70
    text = collect(tmp_path, "--save", tmp_path / ".saved")
    assert "AllReduce [18 others, 19, 20, 70, 1, 8 more] x float32" in text
    saved = json.loads(collect("--format=json", tmp_path / ".saved"))
    check_schema(saved)
    assert saved["verdict"] == direct


def uneven(recorder, name, rank, shares, done):
    if name == "all_gather":
        recorder.record("0", name, shares[rank], outputs=shares, done=done)
    elif name == "reduce_scatter":
        recorder.record("0", name, shares, outputs=shares[rank], done=done)
    else:
        recorder.record_batch("0", name, shares, done=done)


@pytest.mark.parametrize("name", ["all_gather", "reduce_scatter", "_broadcast_oop", "_reduce_oop"])
@pytest.mark.parametrize(
    ("odd", "done", "expected"),
    [
        ([3, 0, 5, 6], True, HEALTHY),
        ([3, 0, 5, 6], False, STALLED),
        ([3, 0, 6, 5], False, ("mismatch", [2])),
        ([5, 5, 5, 5], False, ("mismatch", [2])),
    ],
    ids=str,
)
def test_uneven_shares_must_be_the_same_on_all_ranks(verdict, name, odd, done, expected):
    def calls(recorder, rank):
        uneven(recorder, name, rank, odd if rank == 2 else [3, 0, 5, 6], done)

    assert blame(verdict(calls, backend="nccl" if name.endswith("oop") else "nccl2")) == expected


def test_a_batch_that_the_ring_cut_differs_from_nothing(verdict):
    def calls(recorder, rank):
        recorder.record_batch("0", "all_reduce", [3, 4, 5, 6])
        for _ in range(2 if rank == 2 else 1):
            recorder.record("0", "all_reduce", done=rank != 2)

    assert verdict(calls, backend="nccl", ring=6)["kind"] != "mismatch"


def all_to_all(recorder, rank, sent, expected=None, done=False, as_lists=False):
    """`sent[i][j]` goes from rank i to rank j, which waits for `expected[i][j]`."""
    inputs, outputs = sent[rank], [row[rank] for row in expected or sent]
    if as_lists:
        recorder.record("0", "all_to_all", inputs, outputs=outputs, done=done)
    else:
        recorder.record("0", "all_to_all_single", sum(inputs), outputs=sum(outputs), done=done)


def matrix(size):
    return [[size(i, j) for j in range(RANKS)] for i in range(RANKS)]


EVEN = matrix(lambda i, j: 8)
UNEVEN = matrix(lambda i, j: 5 * i + j)
SYMMETRIC = matrix(lambda i, j: 4 * (i + j))


def changed(sizes, *pairs):
    return matrix(lambda i, j: sizes[i][j] + ((i, j) in pairs))


@pytest.mark.parametrize("as_lists", [False, True])
@pytest.mark.parametrize("sent", [EVEN, UNEVEN, SYMMETRIC], ids=["even", "uneven", "symmetric"])
@pytest.mark.parametrize(("done", "expected"), [(True, HEALTHY), (False, STALLED)])
def test_an_all_to_all_that_fits_names_nobody(verdict, as_lists, sent, done, expected):
    found = verdict(lambda r, rank: all_to_all(r, rank, sent, done=done, as_lists=as_lists))
    assert blame(found) == expected


@pytest.mark.parametrize(
    ("sent", "expected", "as_lists", "culprits", "reason"),
    [
        (UNEVEN, changed(UNEVEN, (0, 2)), False, [], "send 144 elements and expect 145"),
        (EVEN, changed(EVEN, (0, 2)), False, [2], "send 128 elements and expect 129"),
        (UNEVEN, changed(UNEVEN, (0, 2)), True, [], "Rank 0 sends 2 elements to rank 2"),
        (UNEVEN, changed(UNEVEN, (0, 2), (3, 2)), True, [2], "2 pairs disagree"),
        (changed(UNEVEN, (1, 0), (1, 3)), UNEVEN, True, [1], "2 pairs disagree"),
    ],
)
def test_an_all_to_all_must_expect_what_is_sent(
    verdict, sent, expected, as_lists, culprits, reason
):
    found = verdict(lambda r, rank: all_to_all(r, rank, sent, expected, as_lists=as_lists))
    assert blame(found) == ("mismatch", culprits)
    assert reason in found["reasons"][0]


@pytest.mark.parametrize(("earlier", "expected"), [(EVEN, ("mismatch", [2])), (UNEVEN, STALLED)])
def test_one_larger_tensor_is_odd_only_where_splits_were_equal(verdict, earlier, expected):
    def calls(recorder, rank):
        all_to_all(recorder, rank, earlier, done=True)
        recorder.record("0", "all_to_all_single", 48 if rank == 2 else 32, done=False)

    assert blame(verdict(calls)) == expected


def mixed(script):
    """The dump has the collectives N and M and the transfer P, but not g and s, which are the
    other backend's collective and send. A call followed by ! has not finished.
    """

    def calls(recorder, rank):
        for word in script(rank).split():
            done = not word.endswith("!")
            if word[0] in "gs":
                recorder.count("0", is_p2p=word[0] == "s", done=done)
            elif word[0] == "P":
                peer = rank ^ 1
                name = f"recv {rank}<-{peer}" if rank % 2 else f"send {rank}->{peer}"
                recorder.record("0", name, done=done)
            else:
                recorder.record("0", "all_reduce", ord(word[0]), done=done)

    return calls


@pytest.mark.parametrize(("backend", "ring"), [("nccl2", 2000), ("nccl2", 4), ("gloo", 2000)])
@pytest.mark.parametrize(
    ("usual", "odd", "kind", "culprits"),
    [
        ("g N M", "g N M", "healthy", []),
        ("g N M", "N M g", "healthy", []),
        ("s s N", "N s", "healthy", []),
        ("g P N!", "g P", "missing", [2]),
        ("g N!", "g", "missing", [2]),
        ("g N!", "g M!", "mismatch", [2]),
        ("g!", "", "missing", [2]),
        ("g!", "N!", "deadlock", [2]),
        ("N!", "g!", "deadlock", [2]),
        ("s N", "s N s!", "healthy", []),
    ],
)
def test_two_backends_share_their_numbers(verdict, backend, ring, usual, odd, kind, culprits):
    calls = mixed(lambda rank: "N g " * 5 + (odd if rank == 2 else usual))
    assert blame(verdict(calls, backend=backend, ring=ring)) == (kind, culprits)


def test_a_mixed_group_keeps_pytorchs_numbers(verdict):
    found = verdict(mixed(lambda rank: "g g N g" + ("" if rank == 2 else " N!")))
    assert (found["culprits"], found["first_divergence"]["index"]) == ([2], 6)


def test_a_majority_counts_among_many_sizes(verdict):
    def calls(recorder, rank):
        recorder.record("0", "all_reduce", min(rank, 70) + 1, done=False)

    assert blame(verdict(calls, ranks=80)) == ("mismatch", list(range(70)))
