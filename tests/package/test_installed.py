import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE, Job
from harness.archives import COMPRESSORS, encrypted_zip, tar, zipped
from harness.logs import timeouts
from harness.paths import CACHE
from harness.reports import check_schema

pytestmark = pytest.mark.suite("package")

DIST = BUILD / "package/dist"
TOOLCHAIN = CACHE / "manylinux"
OLD_GLIBC = TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot/lib64"
SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)|ld-linux-x86-64)\.so")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel():
    (path,) = DIST.glob("ncclspy-*-py3-none-manylinux_2_28_x86_64.whl")
    return path


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    run(CACHE / "package/bin/pip", "--python", prefix / "bin/python", "install", wheel, cwd=prefix)
    return prefix


@pytest.fixture(scope="module")
def from_tarball(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tarball")
    (tarball,) = DIST.glob("ncclspy-*-linux-x86_64.tar.gz")
    run("tar", "-xf", tarball, "-C", folder)
    (unpacked,) = folder.iterdir()
    return unpacked.rename(folder / "moved")


@pytest.fixture(params=["from_wheel", "from_tarball"])
def prefix(request):
    return request.getfixturevalue(request.param)


def test_auditwheel_agrees_with_the_tag(wheel):
    verdict = " ".join(run(CACHE / "package/bin/auditwheel", "show", wheel).split())
    tag = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_x86', verdict)
    assert tag and int(tag[1]) <= 28, verdict


def test_the_wheel_brings_py_spy_and_its_licences(wheel, from_wheel):
    assert run(from_wheel / "bin/py-spy", "--version").startswith("py-spy")
    names = zipfile.ZipFile(wheel).namelist()
    licensed = {name.split("/")[2] for name in names if ".dist-info/licenses/" in name}
    assert licensed >= {"LICENSE", "THIRD-PARTY.txt", "elfutils", "libarchive", "rapidjson", "re2"}
    assert not [name for name in names if re.search("libcrypto|libicu|libxml2|libiconv", name)]


def test_needs_no_library_but_its_own_and_the_systems(prefix):
    patterns = ["bin/ncclspy*", "lib/*.so", "lib/ncclspy/**/*"]
    binaries = [path for pattern in patterns for path in prefix.glob(pattern) if path.is_file()]
    binaries = [path for path in binaries if path.suffix not in (".py", ".pyc")]
    assert len(binaries) > 10
    for binary in binaries:
        assert str(TOOLCHAIN) not in run("readelf", "--dynamic", binary)
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", binary)):
            assert SYSTEM_LIBRARY.match(name) or path.startswith(f"{prefix}/"), (binary, name, path)


def test_the_demo_names_the_rank_and_the_line(prefix, tmp_path):
    report = json.loads(run(prefix / "bin/ncclspy", "demo", "--format=json", cwd=tmp_path, env={}))
    check_schema(report)
    verdict = report["verdict"]
    assert (verdict["kind"], verdict["culprits"]) == ("mismatch", [2])
    assert verdict["first_divergence"]["calls"][0]["user_frame"]["file"].endswith("train.cc")
    assert (prefix / "share/ncclspy/report.schema.json").is_file()


def test_reads_every_packing_and_refuses_an_encrypted_zip(from_tarball, tmp_path):
    logs = {
        f"é/rank{rank}.log{suffix}": compress("\n".join(timeouts([rank])).encode("utf-16"))
        for rank, (suffix, compress) in enumerate(COMPRESSORS.items())
    }
    (tmp_path / "job.tar").write_bytes(tar({"a.zip": zipped(logs), "b.zip": encrypted_zip()}))
    command = [from_tarball / "bin/ncclspy-collect", "--format=json", "job.tar"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, env={}, capture_output=True).stdout)
    assert [gap for gap in report["gaps"] if "Skipped" in gap and "is encrypted" not in gap] == []
    assert "is encrypted" in str(report["gaps"])
    assert "job.tar/a.zip/é/rank0.log.gz" in str(report["findings"])


@pytest.mark.parametrize("glibc", ["this", "2.28"])
def test_diagnoses_a_hang(from_wheel, glibc, tmp_path):
    loader = []
    if glibc == "2.28":
        for name in ("libgcc_s.so.1", "libstdc++.so.6"):  # This system's need a newer glibc.
            (tmp_path / name).symlink_to(TOOLCHAIN / "lib" / name)
        loader = [OLD_GLIBC / "ld-linux-x86-64.so.2", "--library-path", f"{OLD_GLIBC}:{tmp_path}"]
    preload = run(from_wheel / "bin/ncclspy", "lib").strip()
    collect = [*loader, from_wheel / "bin/ncclspy-collect", "--node", "--stall-after=1"]
    with Job(tmp_path, env={"LD_PRELOAD": preload, "LD_BIND_NOW": 1}) as job:
        job.start_ranks([*loader, from_wheel / "lib/ncclspy/sim/demo-job", "missing"], ranks=4)
        env = job.environment({"LD_PRELOAD": None})

        def names_the_culprit():
            text = subprocess.run(collect, env=env, capture_output=True, text=True).stdout
            return re.search(r"^MISSING.*^> rank 2 ", text, re.M | re.S)

        job.wait_for(names_the_culprit, "the verdict")
        mapped = Path(f"/proc/{job.processes[0].pid}/maps").read_text()
    assert preload in mapped
    assert (str(OLD_GLIBC.resolve()) in mapped) == (glibc == "2.28")
