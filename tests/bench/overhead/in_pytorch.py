"""Time that ncclspy and Flight Recorder each add to calls in real PyTorch, as one rank.

Run it with PyTorch's own python and LD_PRELOAD=libncclspy.so, on a GPU or on the simulator. It
needs nothing else. Two processes differ by more than the time in question, so both recorders are
switched on and off inside this one, between short blocks of calls.
"""

import argparse
import ctypes
import gc
import mmap
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch.distributed as dist

import torch

PYTHON_FRAMES = 35
MODES = ("neither", "ncclspy", "flight recorder")
PLAIN_ENV = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}


def mappings():
    for line in Path("/proc/self/maps").read_text().splitlines():
        extent, access, *rest = line.split()
        begin, end = (int(address, 16) for address in extent.split("-"))
        yield begin, end, access, rest[3] if len(rest) > 3 else ""


class PreloadSwitch:
    """Points PyTorch's import table at the preload's hooks, or straight at NCCL and CUDA."""

    HOOKS = {
        "libnccl.so": ["ncclAllReduce", "ncclAllReduceConfig", "ncclGroupStart", "ncclGroupEnd"]
        + ["ncclCommGetAsyncError"],
        "libcudart.so": ["cudaEventQuery"],
    }

    def __init__(self):
        libc = ctypes.CDLL("libc.so.6")
        dlsym = ctypes.CDLL("libdl.so.2").dlsym  # The system's own, which the preload does not see.
        dlsym.argtypes, dlsym.restype = (ctypes.c_void_p, ctypes.c_char_p), ctypes.c_void_p
        paths = {Path(path).name: path for *_, path in mappings()}

        def address(library, name):
            found = [path for base, path in paths.items() if base.startswith(library)]
            if not found:
                raise SystemExit(f"{library} is not loaded. Run with LD_PRELOAD=libncclspy.so")
            return dlsym(ctypes.CDLL(found[0])._handle, name.encode())

        direct = {
            address("libncclspy.so", name): address(library, name)
            for library, names in self.HOOKS.items()
            for name in names
        }
        self.slots = []
        for begin, end, access, path in list(mappings()):
            if "libtorch_cuda.so" not in path or not access.startswith(("r-", "rw")):
                continue
            if "x" in access or end - begin > 64 << 20:
                continue
            words = (ctypes.c_uint64 * ((end - begin) // 8)).from_address(begin)
            for i, word in enumerate(memoryview(bytes(words)).cast("Q")):
                if direct.get(word):
                    page = ctypes.c_void_p((begin + 8 * i) // mmap.PAGESIZE * mmap.PAGESIZE)
                    libc.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)
                    self.slots.append((words, i, word, direct[word]))
        hooks = {address("libncclspy.so", name) for name in self.HOOKS["libnccl.so"][:2]}
        if not hooks & {hook for _, _, hook, _ in self.slots}:
            raise SystemExit("this PyTorch does not import ncclAllReduce from a shared library")

    def set(self, on):
        for words, i, hook, direct in self.slots:
            words[i] = hook if on else direct


class HookSwitch:
    """Attaches Flight Recorder's hook to each group, or removes it."""

    def __init__(self, groups):
        self.groups = groups
        self.hooks = dist.distributed_c10d._world.pg_flight_recorder_hooks

    def set(self, on):
        while self.hooks:
            self.hooks.popitem()[1].remove()
        for group in self.groups if on else []:
            self.hooks[group] = dist.distributed_c10d.FlightRecorderHook.attach(group, [0])


class FlagSwitch:
    """Sets the flag that PyTorch 2.10's Flight Recorder tests on each call, its first member."""

    INSTANCE = "_ZZN4c10d14FlightRecorderIN2at4cuda9CUDAEventEE3getEvE8instance"

    def __init__(self):
        base, *_, path = next(one for one in mappings() if "libtorch_cuda.so" in one[-1])
        symbols = subprocess.check_output(["nm", "--no-sort", path], env=PLAIN_ENV, text=True)
        (offset,) = (line.split()[0] for line in symbols.splitlines() if self.INSTANCE in line)
        instance = ctypes.c_void_p.from_address(base + int(offset, 16)).value
        self.enabled = ctypes.c_bool.from_address(instance)
        if not self.enabled.value:
            raise SystemExit("Flight Recorder is off. Set TORCH_FR_BUFFER_SIZE above 0")

    def set(self, on):
        self.enabled.value = on


class Recorders:
    def __init__(self, groups):
        self.switches = {"ncclspy": PreloadSwitch()}
        if getattr(dist.distributed_c10d._world, "pg_flight_recorder_hooks", None):
            self.switches["flight recorder"] = HookSwitch(groups)
        elif torch.__version__.startswith("2.10.") and "TORCH_FR_BUFFER_SIZE" in os.environ:
            self.switches["flight recorder"] = FlagSwitch()
        self.modes = ("neither", *self.switches)

    def select(self, mode):
        for name, switch in self.switches.items():
            switch.set(name == mode)


def new_site(tensor, group, number):
    scope = {"all_reduce": dist.all_reduce, "tensor": tensor, "group": group}
    exec(f"def site{number}(): all_reduce(tensor, group=group)", scope)
    return scope[f"site{number}"]


def time_each(calls, frames=PYTHON_FRAMES - 7):
    """Nanoseconds for each call, made from deep in the stack."""
    if frames:
        return time_each(calls, frames - 1)
    clock, times = time.perf_counter_ns, []
    for call in calls:
        started = clock()
        call()
        times.append(clock() - started)
    return times


def measure(recorders, make_block, seconds):
    """Each mode's call times, in blocks that run in random order within a round."""
    blocks = {mode: [] for mode in recorders.modes}
    order, shuffler = list(recorders.modes), random.Random(1)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(blocks["neither"]) < 6:
        shuffler.shuffle(order)
        for mode in order:
            recorders.select(mode)
            calls = make_block()
            # The first half brings the mode's code and data back into the caches.
            blocks[mode].append(time_each(calls)[len(calls) // 2 :])
            torch.cuda.synchronize()
    return blocks


def added(blocks, mode):
    """The median over rounds of the added mean, and its 95% interval from order statistics."""
    means = [map(statistics.fmean, blocks[one]) for one in (mode, "neither")]
    rounds = sorted(with_it - without for with_it, without in zip(*means))
    reach = min(round(len(rounds) ** 0.5), (len(rounds) - 1) // 2)
    middle = len(rounds) // 2
    return statistics.median(rounds), rounds[middle - reach], rounds[middle + reach]


def percentile(blocks, fraction):
    times = sorted(one for block in blocks for one in block)
    return times[int(fraction * len(times))]


def print_row(name, blocks):
    cells = [name, f"{percentile(blocks['neither'], 0.5):,}"]
    costs = {mode: added(blocks, mode) for mode in MODES[1:] if mode in blocks}
    for mode in MODES[1:]:
        cells.append("{:,.0f} ({:,.0f} to {:,.0f})".format(*costs[mode]) if mode in costs else "-")
    ours, peer = costs["ncclspy"][0], costs.get("flight recorder", [0])[0]
    cells.append(f"1/{peer / ours:.1f}" if ours > 0 and peer > 0 else "-")
    cells.append(" / ".join(f"{percentile(times, 0.99):,}" for times in blocks.values()))
    print("|", " | ".join(cells), "|", flush=True)


def ddp_step():
    layers = [torch.nn.Linear(256, 256, bias=False) for _ in range(8)]
    model = torch.nn.Sequential(*layers).cuda()
    # Free collectives move no data, which the check of the ranks' models would notice.
    model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.25, init_sync=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batch = torch.ones(4, 256).cuda()

    def step():
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    return step


def count_instructions(recorders, site, calls=500):
    """Under callgrind: one dump for each mode, named after it."""

    def control(*flags):
        subprocess.run(["callgrind_control", *flags, str(os.getpid())], check=True, env=PLAIN_ENV)

    control("--instr=on")
    for mode in recorders.modes:
        recorders.select(mode)
        for counted in (False, True):
            control("--zero")
            time_each([site] * calls)
            if counted:
                control(f"--dump={calls} calls with {mode}")
    control("--instr=off")


def run(arguments):
    tensor = torch.ones(1).cuda()
    groups = [dist.group.WORLD] + [dist.new_group([0]) for _ in range(7)]
    sites = [new_site(tensor, groups[i % len(groups)], i) for i in range(200)]
    step = ddp_step()
    for call in [*sites, step, step, step]:
        call()
    recorders = Recorders(groups)
    gc.disable()
    if arguments.under_callgrind:
        return count_instructions(recorders, sites[0])
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # This thread only.

    print("| ns per call | Without | ncclspy adds | Flight Recorder adds | Ratio | p99 of each |")
    print("|---|---|---|---|---|---|")
    seconds = arguments.seconds
    print_row("all_reduce, one site", measure(recorders, lambda: sites[:1] * 100, seconds))
    print_row("200 sites, 8 communicators", measure(recorders, lambda: sites * 2, seconds))
    with torch.cuda.stream(torch.cuda.Stream()):
        print_row("one site, side stream", measure(recorders, lambda: sites[:1] * 100, seconds))
    print_row("DDP step, 8 buckets", measure(recorders, lambda: [step] * 4, seconds))

    fresh = []  # Kept alive, like a job's code.

    def new_sites():
        fresh.extend(new_site(tensor, groups[0], len(sites) + len(fresh) + i) for i in range(20))
        return fresh[-20:]

    print_row("a site's first call", measure(recorders, new_sites, min(seconds, 0.2)))
    recorders.select("ncclspy")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="for each row (default 8)")
    parser.add_argument("--under-callgrind", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.cuda.set_device(0)
    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group("nccl", init_method=f"file://{folder}/store", rank=0, world_size=1)
        run(arguments)
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
