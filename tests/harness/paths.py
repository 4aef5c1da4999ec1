"""Where the build and the set-up scripts leave things."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("NCCLSPY_BUILD", ROOT / "build")).resolve()
PRELOAD = BUILD / "lib/libncclspy.so"
COLLECT = BUILD / "bin/ncclspy-collect"
NCCLSPY = BUILD / "bin/ncclspy"
SIM = BUILD / "lib/ncclspy/sim"
# `scripts/setup torch` builds the first if the headers of the main build do not suit the wheel.
TORCH_SIM = BUILD / "cuda13/lib/ncclspy/sim" if (BUILD / "cuda13").exists() else SIM

_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("NCCLSPY_CACHE", _USER_CACHE / "ncclspy"))
# From `scripts/setup torch`, unless a machine with GPUs has its own.
TORCH_PYTHON = Path(os.environ.get("NCCLSPY_TEST_PYTHON", CACHE / "torch/bin/python"))
FRAMEWORKS_PYTHON = CACHE / "frameworks/bin/python"  # From `scripts/setup frameworks`.
