"""Three ranks that use only Gloo, which runs for real without a GPU. Arguments: case and store.

torch.multiprocessing starts them, so no variable holds their numbers.
"""

import datetime
import fcntl
import os
import socket
import sys
import threading
import time

import torch.distributed as dist
import torch.multiprocessing

import torch

CASE, STORE = sys.argv[1:]
SIZE = 3


def hang():
    time.sleep(3600)  # line: hang


def full(value, count=4):
    return torch.full((count,), float(value))


def every_collective(rank):
    total = full(rank + 1)
    dist.all_reduce(total)
    assert total.tolist() == [6] * 4
    dist.broadcast(sent := full(rank, 2), src=1)
    assert sent.tolist() == [1, 1]
    dist.reduce(reduced := full(1), dst=2)
    assert rank != 2 or reduced[0] == 3
    dist.all_gather(parts := [full(0) for _ in range(SIZE)], full(rank))
    assert [part[0] for part in parts] == [0, 1, 2]
    dist.gather(full(rank), parts if rank == 0 else None)
    dist.scatter(mine := full(9), parts if rank == 0 else None)
    assert mine[0] == rank
    swapped = full(0, SIZE * (rank + 1))
    dist.all_to_all_single(swapped, full(rank, 6), [rank + 1] * SIZE, [1, 2, 3])
    assert swapped[-1] == 2
    dist.barrier()
    dist.all_gather_object(names := [None] * SIZE, "x" * rank * 50)
    assert len(names[2]) == 100
    if hasattr(dist, "get_node_local_rank"):  # Gloo lacks these two in the oldest releases.
        dist.all_gather_into_tensor(whole := full(0, 4 * SIZE), full(rank))
        dist.reduce_scatter_tensor(mine, whole)
        assert mine[0] == 3 * rank
    for work in [dist.all_reduce(full(1, count), async_op=True) for count in range(1, 9)]:
        work.wait()
    dist.monitored_barrier()


def transfers_out_of_order(rank):
    if rank == 0:
        works = [dist.isend(full(tag, tag), 1, tag=tag) for tag in (1, 2)]
        assert {dist.recv(full(0)), dist.recv(full(0))} == {1, 2}
        for work in works:
            work.wait()
    else:
        dist.send(full(rank), 0)
    for tag in (2, 1) if rank == 1 else ():
        dist.recv(got := full(0, tag), 0, tag=tag)
        assert got[0] == tag


def healthy(rank):
    every_collective(rank)
    transfers_out_of_order(rank)
    pair = dist.new_group([1, 2])
    if rank > 0:
        dist.all_reduce(full(1), group=pair)
    try:
        dist.broadcast(full(0), src=7)
    except (RuntimeError, ValueError):
        dist.barrier()
    else:
        raise AssertionError("PyTorch's exception did not arrive")


def serve(rank):
    if rank == 0:
        socket.create_server(("127.0.0.1", 0)).accept()
    dist.broadcast_object_list([None])


def hold_lock(rank):
    lock = open("lock", "w")
    if rank == 1:
        fcntl.flock(lock, fcntl.LOCK_EX)
    dist.barrier()
    hang() if rank == 1 else fcntl.flock(lock, fcntl.LOCK_EX)


def stuck_beside_listeners(rank):
    """Ranks 1 and 2 each have a thread that waits for an order from rank 0."""
    orders = dist.new_group()
    if rank > 0:
        threading.Thread(target=dist.recv, args=(full(0), 0, orders), daemon=True).start()
    time.sleep(1.5)
    dist.barrier()
    hang() if rank == 1 else dist.barrier()


def time_out(rank):
    group = dist.new_group(timeout=datetime.timedelta(seconds=4))
    dist.barrier(group)
    hang() if rank == 1 else dist.barrier(group)


def raise_alone(rank):
    if rank == 1:
        raise ValueError("bad shard")  # line: raise
    dist.barrier()


def train_with_closures(rank):
    """As Lightning does: the step's last backward pass runs inside optimizer.step."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(1, 9):
        if (step, rank) == (5, 1):
            hang()
        with model.no_sync():
            model(full(1)).backward()
        optimizer.step(lambda: model(full(2)).backward())  # line: backward


def slow_beside_a_loader(rank):
    """Rank 0's loader keeps the other loaders waiting, yet is done before the slow rank 1."""
    loaders = dist.new_group()
    steps = 60  # Enough to tell a slow rank even if a busy machine delays the others in some.

    def load():
        for _ in range(steps):
            time.sleep(0.1 if rank == 0 else 0)
            dist.broadcast(full(1), src=0, group=loaders)

    loader = threading.Thread(target=load)
    loader.start()
    for _ in range(steps):
        time.sleep(0.12 if rank == 1 else 0.03)
        dist.all_reduce(full(1))  # line: after_slow_work
    loader.join()


FAULTS = {
    "slow": slow_beside_a_loader,
    "closures": train_with_closures,
    "stuck": lambda rank: hang() if rank == 1 else dist.barrier(),
    "other_call": lambda rank: dist.barrier() if rank == 1 else dist.all_reduce(full(1)),
    "other_size": lambda rank: dist.all_reduce(full(1, 4000 if rank == 1 else 4)),
    "other_root": lambda rank: dist.broadcast(full(1), src=int(rank == 1)),
    "no_send": lambda rank: hang() if rank == 1 else dist.recv(full(0), 1),
    "monitored_barrier": lambda rank: hang() if rank == 1 else dist.monitored_barrier(),
    "no_new_group": lambda rank: hang() if rank == 1 else dist.new_group(),
    "leaves": lambda rank: sys.exit(0) if rank == 1 else (time.sleep(0.5), dist.barrier()),
    "raises": raise_alone,
    "times_out": time_out,
    "listeners": stuck_beside_listeners,
    "lock": hold_lock,
    "server": serve,
}


def main(rank):
    if CASE == f"late_rank_{rank}":
        hang()
    method = f"file://{os.getcwd()}/store" if STORE == "file" else f"tcp://127.0.0.1:{STORE}"
    dist.init_process_group("gloo", init_method=method, rank=rank, world_size=SIZE)
    for _ in range(5):
        dist.all_reduce(full(1))
    FAULTS.get(CASE, healthy)(rank)
    dist.barrier()
    dist.destroy_process_group()


torch.multiprocessing.start_processes(main, nprocs=SIZE, start_method="fork")
