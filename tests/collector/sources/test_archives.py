"""A packed folder gives the report of the folder, and a damaged one all that it still holds."""

import gzip
import random
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from harness import COLLECT
from harness.archives import COMPRESSORS, encrypted_zip, tar, zipped
from harness.dumps import Recorder, encode
from harness.logs import diagnose, timeouts, traceback

SAMPLES = Path(__file__).parent
NOISE = random.Random(1).randbytes(300_000)

PACKERS = {
    ".tar": tar,
    ".zip": zipped,
    **{f".tar{suffix}": lambda files, c=c: c(tar(files)) for suffix, c in COMPRESSORS.items()},
}


def log(lines):
    return "\n".join([*lines, ""]).encode()


def hang():
    return log(["WORLD_SIZE=4", *timeouts([0, 1, 3])])


def logs():
    """Only the names give the ranks, and only the order says which error is cited."""
    error = log(traceback("KeyError: 'mask'"))
    return {
        "job/a.log": error,
        "job/a/rank10.log": error,
        "job/a/rank9.log": error,
        "job/train.py": b'raise RuntimeError("CUDA out of memory")\n',
        "job/.old/rank1.log": log(traceback("ValueError: stale")),
        "job/rank2.log.partial": log(traceback("ValueError: unfinished")),
        "__MACOSX/job/._a.log": b"\0\5\x16\7\0\2\0\0Mac OS X",
    }


def dumps():
    files = {}
    for rank in (3, 1, 0, 2):
        recorder = Recorder(rank, {"0": range(4)})
        recorder.record("0", "all_reduce")
        if rank != 1:
            recorder.record("0", "all_reduce", done=False)
        files[f"trace_{rank}"] = encode(recorder.dump(False), "json" if rank else "pickle")
    return files


def samples(pattern):
    return lambda: {path.name: path.read_bytes() for path in SAMPLES.glob(pattern)}


FOLDERS = {
    "logs": logs,
    "dumps": dumps,
    "segments": samples("format2/*.segment"),
    "snapshot": samples("format1/*.ncclspy"),
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def conclusions(report):
    return {key: report[key] for key in ("verdict", "findings", "gaps")}


def blame(report):
    return report["verdict"]["kind"], report["verdict"]["culprits"]


def skipped(report):
    return [gap for gap in report["gaps"] if gap.startswith("Skipped")]


@pytest.mark.parametrize("content", FOLDERS)
def test_an_archive_gives_the_report_of_its_folder(tmp_path, content):
    files = FOLDERS[content]()
    path = tmp_path / "input"
    expected = conclusions(diagnose(write(path, files)))
    shutil.rmtree(path)
    for suffix, pack in PACKERS.items():
        path.write_bytes(pack(files))
        assert conclusions(diagnose(path)) == expected, suffix


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_dumps_keep_their_ranks(tmp_path, suffix):
    files = {name + suffix: COMPRESSORS[suffix](content) for name, content in dumps().items()}
    assert blame(diagnose(write(tmp_path, files))) == ("missing", [1])


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_log_that_was_appended_to(suffix):
    parts = hang()[:500], b"", hang()[500:]
    report = diagnose("-", stdin=b"".join(map(COMPRESSORS[suffix], parts)))
    assert (blame(report), skipped(report)) == (("missing", [2]), [])


def test_a_nested_member_is_cited_by_its_whole_path():
    inner = zipped({"données/rank5.log.gz": gzip.compress(log(traceback("KeyError: 'mask'")))})
    report = diagnose("-", stdin=gzip.compress(tar({"./node1.zip": inner})))
    assert "standard input/node1.zip/données/rank5.log.gz" in str(report["findings"])


def test_a_sparse_member_has_its_holes(tmp_path):
    for name, content in FOLDERS["segments"]().items():
        with (tmp_path / name).open("wb") as file:
            file.write(content.rstrip(b"\0"))
            file.truncate(len(content))
    packed = subprocess.check_output(["tar", "-cS", "--hole-detection=raw", "-C", tmp_path, "."])
    report = diagnose("-", stdin=packed)
    assert (report["verdict"], skipped(report)) == (diagnose(tmp_path)["verdict"], [])


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_cut_archive_is_read_as_far_as_it_goes(tmp_path, suffix):
    # bzip2 packs 900 kB at a time.
    packed = PACKERS[suffix]({"job.log": hang(), "weights": NOISE * (8 if "bz2" in suffix else 1)})
    report = diagnose(write(tmp_path, {"cut": packed[: len(packed) * 3 // 4]}) / "cut")
    assert "WATCHDOG_TIMEOUT" in str(report["findings"])
    assert report["verdict"]["culprits"] == []
    assert "cut: it is cut short or corrupt" in str(skipped(report))


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]


def nested(depth):
    return zipped({"x": nested(depth - 1)}) if depth else hang()


# Each holds the whole of hang(), beside something that may have been rank 2's log.
LOSSES = {
    "cut between members": (lambda: tar({"a": hang().ljust(2048, b"\n")})[:2560], "no end mark"),
    "gzip checksum": (lambda: flipped(gzip.compress(hang()), -6), "corrupt"),
    "tar.gz checksum": (lambda: flipped(gzip.compress(tar({"a": hang()})), -6), "corrupt"),
    "zip member": (lambda: flipped(zipped({"a": hang(), "b": hang()}), 31), "a: it is cut short"),
    "zip checksum": (
        lambda: flipped(zipped({"a": b"step 1\n", "b": hang()}, zipfile.ZIP_STORED), 33),
        "a: it is cut short or corrupt",
    ),
    "encrypted": (lambda: encrypted_zip({"b": hang()}), "secret.log: it is encrypted; unpack"),
    "link": (lambda: tar({"a": "../rank2.log", "b": hang()}), "pack it with tar -h"),
    "too deep": (lambda: tar({"a": nested(8), "b": hang()}), "limit of 8 layers"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_is_named_and_silence_then_blames_nobody(loss):
    pack, message = LOSSES[loss]
    report = diagnose("-", stdin=pack())
    assert "WATCHDOG_TIMEOUT" in str(report["findings"])
    assert report["verdict"]["culprits"] == []
    assert message in str(skipped(report))


def test_what_is_no_loss():
    files = {"a": nested(7), "latest": "a", "empty.gz": gzip.compress(b""), "none.zip": zipped({})}
    assert blame(diagnose("-", stdin=tar(files))) == ("missing", [2])


def test_a_checkpoint_is_not_opened(tmp_path):
    checkpoint = zipped({"model/data.pkl": b"\x80\2}.", "model/data/0": NOISE})[:9000]
    report = diagnose(write(tmp_path, {"job.log": hang(), "model.pt": checkpoint}))
    assert blame(report) == ("missing", [2])
    assert "model.pt: it is not a segment" in str(skipped(report))


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_with_nothing_readable_says_why(tmp_path, suffix):
    path = tmp_path / f"job{suffix}"
    path.write_bytes(PACKERS[suffix]({"job.log": hang()})[: 300 if suffix == ".tar" else 35])
    result = subprocess.run([COLLECT, path], capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert f"{path}: it is cut short or corrupt" in result.stderr
    assert "pack it again" in result.stderr
