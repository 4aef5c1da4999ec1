"""Two ranks under two torchrun agents. Rank 1 raises, and the next attempt hangs.

torchrun keeps its store, so the order in which the ranks then ask for a communicator decides
whether rank 1 gets the new unique id. The argument is the rank that goes first.
"""

import os
import sys
import time
import traceback
from pathlib import Path

import torch.distributed as dist

import torch

RANK = int(os.environ["RANK"])
ATTEMPT = len(list(Path().glob(f"started.*.{RANK}")))


def wait_until(condition):
    while not condition():
        time.sleep(0.05)


def fail_at_once():
    """On a busy machine, Python's own way out takes long enough to count as a hang."""
    try:
        raise ValueError("bug of the first attempt")
    except ValueError:
        traceback.print_exc()
    os._exit(1)


Path(f"started.{ATTEMPT}.{RANK}").touch()
wait_until(Path(f"started.{ATTEMPT}.{1 - RANK}").exists)
print(f"rank {RANK} counts {os.environ['TORCHELASTIC_RESTART_COUNT']} in attempt {ATTEMPT}")
torch.cuda.set_device(RANK)
if ATTEMPT == 1 and int(sys.argv[1]) != RANK:
    wait_until(Path("may_join").exists)
dist.init_process_group("nccl", device_id=torch.device("cuda", RANK))
for step in range(100):
    if step == 5 and (ATTEMPT, RANK) == (0, 1):
        fail_at_once()
    if step == 5 and (ATTEMPT, RANK) == (1, 0):
        time.sleep(3600)
    dist.all_reduce(torch.zeros(8, device="cuda"))
    torch.cuda.synchronize()
