"""Packs files, given as {name: bytes}, in the order given."""

import bz2
import gzip
import io
import lzma
import subprocess
import tarfile
import zipfile


def zstd(content):
    return subprocess.run(["zstd", "-c"], input=content, capture_output=True, check=True).stdout


COMPRESSORS = {
    ".gz": lambda content: gzip.compress(content, mtime=0),
    ".zst": zstd,
    ".xz": lambda content: lzma.compress(content, preset=0),
    ".bz2": bz2.compress,
}


def tar(files):
    """A str in place of the bytes is the target of a symbolic link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return packed.getvalue()


def encrypted_zip(others=None):
    """Its first member, secret.log, is flagged as encrypted."""
    packed = bytearray(zipped({"secret.log": bytes(range(99)), **(others or {})}))
    packed[6] |= 1
    return bytes(packed)
