"""With this folder on PYTHONPATH, PyTorch computes real values on the simulator.

Python imports this file at start-up, so a job's scripts need no change. It waits for the job to
import PyTorch: launchers and helpers that never do pay nothing.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType


def _install_kernels() -> None:
    import ncclspy_sim_kernels

    ncclspy_sim_kernels.install()


def _is_on_simulator() -> bool:
    """On a real GPU the kernels would read device memory from the CPU, and crash."""
    with open("/proc/self/maps", "rb") as maps:
        return b"/libncclspy_sim_gpu.so" in maps.read()


class _TorchFinder:
    """Lets the usual finders load torch, and then prepares it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "torch":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_prepare(module: ModuleType) -> None:
            load(module)
            if _is_on_simulator():
                module.cuda._lazy_call(_install_kernels)  # At the first use of a GPU.

        spec.loader.exec_module = load_and_prepare  # type: ignore[method-assign]
        return spec


def _run_hidden_sitecustomize() -> None:
    """Python imports only the first file of this name, and the system may have one too."""
    here = os.path.dirname(os.path.abspath(__file__))
    others = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _TorchFinder())
_run_hidden_sitecustomize()
