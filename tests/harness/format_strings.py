"""Checks the catalogue against the messages that a real library holds."""

import mmap
import re

from harness.logs import diagnose

_FIELD = re.compile(r"%[-#0\d.]*l{0,2}([dusxp])")


def messages_in(library, words):
    """Every format string with these words, its fields filled in."""
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        end = 0
        while (at := data.find(words.encode(), end)) >= 0:
            end = data.find(b"\0", at)
            text = data[data.rfind(b"\0", 0, at) + 1 : end].decode(errors="replace")
            yield _FIELD.sub(lambda field: "x<1>" if field[1] == "s" else "2", text)


def codes_of(lines):
    report = diagnose("-", stdin="\n".join(["NCCL version 2", *lines, ""]).encode())
    return {finding["code"] for finding in report["findings"] if finding["severity"] != "info"}
