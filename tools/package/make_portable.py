"""Turns a wheel built with the toolchain into a self-contained wheel and a tarball.

`auditwheel repair` would put the libraries in site-packages, where the programs in bin/ cannot find
them.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from toolchain import Toolchain

PLATFORM = "manylinux_2_28_x86_64"
PRIVATE_FOLDER = "lib/ncclspy"
DEMO_JOB = "demo-job"  # Its debug information gives the demo's verdict its lines.
FROM_THE_SYSTEM = {"libgcc_s.so.1", "libstdc++.so.6"}  # Every manylinux system has them.
COMPILED_IN = {
    "cli11",
    "libabseil-static",
    "libarchive",
    "gcc_impl_linux-64",
    "nlohmann_json",
    "rapidjson",
}


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def private_name(soname: str) -> str:
    """A name of its own keeps a library from replacing the system's, or being replaced by it."""
    return soname.replace(".so", "-ncclspy.so", 1)


class Bundler:
    def __init__(self, toolchain: Toolchain, prefix: Path) -> None:
        self.packages = set(COMPILED_IN)
        self._toolchain = toolchain
        self._folder = prefix / PRIVATE_FOLDER

    def relink(self, binary: Path) -> None:
        """Bundles what the binary needs, and leaves it only search paths relative to itself."""
        patchelf = self._toolchain.patchelf
        old_paths = patchelf("--print-rpath", binary).split(":")
        paths = [path for path in old_paths if path.startswith("$ORIGIN")]
        for soname in patchelf("--print-needed", binary).split():
            if soname in FROM_THE_SYSTEM or not self._toolchain.library(soname):
                continue
            self.add(soname)
            patchelf("--replace-needed", soname, private_name(soname), binary)
            paths.append(f"$ORIGIN/{os.path.relpath(self._folder, binary.parent)}")
        patchelf("--remove-rpath", binary)
        if paths:
            patchelf("--force-rpath", "--set-rpath", ":".join(dict.fromkeys(paths)), binary)

    def add(self, soname: str) -> None:
        copy = self._folder / private_name(soname)
        if copy.exists():
            return
        original = self._toolchain.library(soname)
        if original is None:
            sys.exit(f"error: the toolchain lacks {soname}. Delete {self._toolchain.prefix}.")
        self.packages.add(self._toolchain.package_of(original))
        shutil.copy(original, copy)
        self._toolchain.strip(copy)
        self._toolchain.patchelf("--set-soname", copy.name, copy)
        self.relink(copy)


def bundle(toolchain: Toolchain, prefix: Path, licences: Path) -> None:
    bundler = Bundler(toolchain, prefix)
    for binary in [path for path in prefix.rglob("*") if path.is_file() and is_elf(path)]:
        if binary.name != DEMO_JOB:
            toolchain.strip(binary)
        bundler.relink(binary)
    toolchain.copy_licences(bundler.packages, licences)


def run_wheel(*arguments: str | Path) -> str:
    return subprocess.check_output([sys.executable, "-m", "wheel", *arguments], text=True).strip()


def write_wheel(unpacked: Path, dist: Path) -> Path:
    run_wheel("pack", unpacked, "--dest-dir", unpacked.parent)
    (packed,) = unpacked.parent.glob("*.whl")
    name = run_wheel("tags", f"--platform-tag={PLATFORM}", packed)
    return Path(shutil.move(unpacked.parent / name, dist / name))


def write_tarball(name: str, prefix: Path, licences: Path, dist: Path) -> Path:
    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    path = dist / f"{name}-linux-x86_64.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        archive.add(prefix, name, filter=without_owner)
        archive.add(licences, f"{name}/share/ncclspy/licenses", filter=without_owner)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("toolchain", "wheel", "dist"):
        parser.add_argument(argument, type=Path)
    arguments = parser.parse_args()
    arguments.dist.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        run_wheel("unpack", arguments.wheel, "--dest", folder)
        (unpacked,) = Path(folder).iterdir()
        prefix = unpacked / f"{unpacked.name}.data/data"
        licences = unpacked / f"{unpacked.name}.dist-info/licenses"
        bundle(Toolchain(arguments.toolchain), prefix, licences)
        print(write_wheel(unpacked, arguments.dist))
        print(write_tarball(unpacked.name, prefix, licences, arguments.dist))


if __name__ == "__main__":
    main()
