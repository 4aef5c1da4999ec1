"""Writes Flight Recorder dumps in PyTorch's layout, without PyTorch."""

import functools
import json
import pickle

START_NS = 1_700_000_000 * 10**9


@functools.cache
def _frame(name, filename, line):
    """Equal frames are one object, as in PyTorch's pickles."""
    return {"name": name, "filename": filename, "line": line}


@functools.cache
def _frames(operation, line, depth):
    package = "/opt/venv/lib/python3.12/site-packages/torch"
    return [
        _frame(operation, f"{package}/distributed/distributed_c10d.py", 2900),
        _frame("step", "/job/train.py", line),
        *(_frame("_call_impl", f"{package}/nn/modules/module.py", i) for i in range(depth - 2)),
    ]


class Recorder:
    """One rank's recorder. `groups` maps each group's name to its ranks, in order of creation."""

    def __init__(self, rank, groups, backend="nccl", ring=2000, depth=4):
        self.rank = rank
        self._groups = {name: ranks for name, ranks in groups.items() if rank in ranks}
        self._backend, self._ring, self._depth = backend, ring, depth
        self._entries, self._status = [], {}
        self._counts = {name: [0, 0] for name in self._groups}

    def count(self, group, is_p2p=False, done=True):
        """Numbers a call without recording it, as for a group's other backend."""
        counts = self._counts[group]
        counts[is_p2p] += 1
        hooked = self._backend != "nccl"
        op_id = sum(counts) - hooked
        pg_id = list(self._groups).index(group)
        status = self._status.setdefault(str(pg_id), {"last_completed_collective": -1})
        status["last_started_collective"] = -1
        status["last_enqueued_collective"] = op_id if hooked else counts[is_p2p]
        if done:
            status["last_completed_collective"] = status["last_enqueued_collective"]
        return op_id

    def record(self, group, name, elements=8, done=True, line=10, outputs=None):
        """`elements` and `outputs` are the size of one tensor, or a list of sizes."""
        op_id = self.count(group, name.startswith(("send", "recv")), done)
        self._add(group, name, op_id, elements, outputs, done, line)

    def record_batch(self, group, name, sizes, done=True):
        """As ProcessGroupNCCL does: entries that never finish, and one that closes them."""
        op_id = self.count(group, done=done)
        for size in sizes:
            self._add(group, name, op_id, size, size, False, 10)
        self._add(group, "coalesced", op_id, [], [], done, 10)

    def _add(self, group, name, op_id, inputs, outputs, done, line):
        counts = self._counts[group]
        inputs, outputs = _shapes(inputs), _shapes(inputs if outputs is None else outputs)
        created = START_NS + len(self._entries) * 10**6 + self.rank
        self._entries.append(
            {
                "frames": list(_frames(name.split()[0], line, self._depth)),
                "record_id": len(self._entries),
                "pg_id": list(self._groups).index(group),
                "process_group": (group, _description(group)),
                "thread_name": "python",
                "thread_id": "140000",
                "collective_seq_id": counts[0],
                "p2p_seq_id": counts[1],
                "op_id": op_id,
                "profiling_name": f"{self._backend}:{name}",
                "time_created_ns": created,
                "input_sizes": inputs,
                "input_dtypes": ["Float"] * len(inputs),
                "output_sizes": outputs,
                "output_dtypes": ["Float"] * len(outputs),
                "state": "completed" if done else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": created + 10**5 if done else None,
                "retired": done,
                "timeout_ms": 600_000,
                "is_p2p": name.startswith(("send", "recv")),
            }
        )

    def dump(self, only_active=False):
        kept = self._entries[-self._ring :]
        return {
            "version": "2.10",
            "pg_config": {
                name: {"name": name, "desc": _description(name), "ranks": str(list(ranks))}
                for name, ranks in self._groups.items()
            },
            "pg_status": self._status,
            "entries": [entry for entry in kept if not (only_active and entry["retired"])],
        }

    def write(self, folder, form="pickle", only_active=False):
        path = folder / f"trace_{self.rank}"
        path.write_bytes(encode(self.dump(only_active), form))
        return path


def _shapes(sizes):
    return [[size] for size in (sizes if isinstance(sizes, list) else [sizes])]


def _description(group):
    return "default_pg" if group == "0" else "undefined"


def encode(dump, form):
    """`form` is "pickle" (PyTorch's protocol), "pickle5" or "json", which has no frames."""
    if form != "json":
        return pickle.dumps(dump, protocol=5 if form == "pickle5" else 2)
    entries = [{k: v for k, v in entry.items() if k != "frames"} for entry in dump["entries"]]
    status = {key: {k: str(v) for k, v in row.items()} for key, row in dump["pg_status"].items()}
    return json.dumps(dump | {"entries": entries, "pg_status": status}, sort_keys=True).encode()
