"""Replaces PyTorch's CUDA kernels, which do nothing on the simulator, with its CPU kernels.

Simulated device memory is host memory, so a CPU tensor can share it. Each operator waits for its
stream and then runs on the calling thread. That keeps the stream's order, but a host cannot queue
computation behind an unfinished collective as it can on a GPU.
"""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

_CPU = torch.device("cpu")
# These launch no kernel of their own: they allocate, pin or read memory, or choose a kernel.
_LEFT_ALONE = {
    "_efficientzerotensor",
    "_fused_sdp_choice",
    "_local_scalar_dense",
    "_pin_memory",
    "empty",
    "empty_strided",
    "is_pinned",
    "is_set_to",
    "record_stream",
    "resize_",
    "set_",
}

_library = torch.library.Library("aten", "IMPL")  # Its kernels last as long as it does.
_cpu_generator_lock = threading.RLock()


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(_mapped(function, item) for item in value)
    return function(value)


def _cpu_alias(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor over the same memory."""
    memory = tensor.untyped_storage()
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=_CPU)
    if memory.nbytes() == 0:  # As FSDP leaves a parameter. A GPU would fault.
        raise RuntimeError("ncclspy simulator: a kernel was given a tensor whose memory was freed")
    shared = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), _CPU, memory.nbytes())
    alias = torch.empty(0, dtype=tensor.dtype, device=_CPU)
    alias.set_(shared, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


class _Launch:
    """One call of an operator: moves its arguments to the CPU, and its results back."""

    def __init__(self) -> None:
        self.device = torch.device("cuda", torch.cuda.current_device())
        self.generator: torch.Generator | None = None
        self._stand_ins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # By the CPU one's id.
        self._outputs: list[tuple[torch.Tensor, torch.Tensor]] = []

    def argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.is_cuda:
            self.device = value.device
            alias = _cpu_alias(value)
            self._stand_ins[id(alias)] = alias, value
            return alias
        if isinstance(value, torch.device) and value.type == "cuda":
            self.device = value if value.index is not None else self.device
            return _CPU
        if isinstance(value, torch.Generator) and value.device.type == "cuda":
            self.generator = value
            return None
        return value

    def output(self, value: Any) -> Any:
        """An `out=` argument. The operator may resize it, which an alias does not allow."""
        if not (isinstance(value, torch.Tensor) and value.is_cuda):
            return value
        self.device = value.device
        self.wait_for_stream()
        copy = _cpu_alias(value).clone()
        self._stand_ins[id(copy)] = copy, value
        self._outputs.append((copy, value))
        return copy

    def wait_for_stream(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()

    def write_outputs(self) -> None:
        for copy, tensor in self._outputs:
            if tensor.shape != copy.shape:
                tensor.resize_(copy.shape)
            _cpu_alias(tensor).copy_(copy)

    def result(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in self._stand_ins:
            return self._stand_ins[id(value)][1]
        on_gpu = torch.empty_like(value, device=self.device)
        _cpu_alias(on_gpu).copy_(value)
        return on_gpu

    @contextlib.contextmanager
    def drawing_from_gpu_generator(self) -> Iterator[None]:
        """Frameworks seed, save and restore the GPU's generator, apart from the CPU's."""
        generator = self.generator or torch.cuda.default_generators[self.device.index]
        offset = generator.get_offset()
        generator.set_offset(offset + 4)  # The least step that it allows.
        with _cpu_generator_lock:
            saved = torch.default_generator.get_state()
            torch.default_generator.manual_seed(hash((generator.initial_seed(), offset)))
            try:
                yield
            finally:
                torch.default_generator.set_state(saved)


def _with_numbers_as_tensors(operator: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The 3 of `tensor % 3` reaches a Python kernel as a number, where a tensor is declared."""
    tensor = next((value for value in arguments if isinstance(value, torch.Tensor)), None)
    if tensor is None or torch._C._should_allow_numbers_as_tensors(operator._opname):
        return arguments
    return tuple(
        torch.tensor(value, dtype=torch.result_type(tensor, value), device=_CPU)
        if isinstance(value, (int, float, complex)) and isinstance(declared.type, torch.TensorType)
        else value
        for value, declared in zip(arguments, operator._schema.arguments)
    )


def _run_on_cpu(operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    launch = _Launch()
    outputs = {argument.name for argument in operator._schema.arguments if argument.is_out}
    arguments = _with_numbers_as_tensors(operator, _mapped(launch.argument, arguments))
    keywords = {
        name: _mapped(launch.output if name in outputs else launch.argument, value)
        for name, value in keywords.items()
    }
    launch.wait_for_stream()
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    with launch.drawing_from_gpu_generator() if is_random else contextlib.nullcontext():
        results = operator(*arguments, **keywords)
    launch.write_outputs()
    return _mapped(launch.result, results)


def _kernel(name: str) -> Callable[..., Any]:
    """Looks the operator up when it is called, since a job uses few of the thousands."""
    base, _, overload = name.partition(".")

    def run(*arguments: Any, **keywords: Any) -> Any:
        operator = getattr(getattr(torch.ops.aten, base), overload or "default")
        return _run_on_cpu(operator, arguments, keywords)

    return run


def _copy_kernel() -> Callable[..., Any]:
    """A copy of plain bytes stays a cudaMemcpyAsync. Any other needs a kernel."""
    original = torch.library.get_kernel("aten::copy_", "CUDA")
    on_cpu = _kernel("copy_")

    def copy(keys: Any, to: torch.Tensor, source: Any, non_blocking: bool = False) -> Any:
        is_plain = (
            isinstance(source, torch.Tensor)
            and (to.dtype, to.shape) == (source.dtype, source.shape)
            and all(t.is_contiguous() and not t.is_conj() and not t.is_neg() for t in (to, source))
        )
        if is_plain:
            return original.call_boxed(keys, to, source, non_blocking)
        return on_cpu(to, source)

    return copy


def _launches_a_kernel(name: str) -> bool:
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "CUDA"):
        return False
    base, _, overload = name.partition(".")
    if base in _LEFT_ALONE:
        return False
    results = torch._C._get_schema(f"aten::{base}", overload).returns
    is_view = any(result.alias_info and not result.alias_info.is_write for result in results)
    return not is_view


def install() -> None:
    """An operator that has no CPU kernel then raises NotImplementedError."""
    # Without these, attention and convolution are made of operators that the CPU has too.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.backends.cudnn.enabled = False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of each kernel that is replaced.
        _library.impl("copy_", _copy_kernel(), "CUDA", with_keyset=True)
        for qualified in torch._C._dispatch_get_all_op_names():
            namespace, _, name = qualified.partition("::")
            if namespace == "aten" and _launches_a_kernel(name):
                _library.impl(name, _kernel(name), "CUDA")
