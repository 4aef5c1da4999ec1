"""A restarting launcher in miniature: `PROGRAM FIRST LAST COUNTS ID_NAMES`.

It starts the ranks once for each of the comma-separated restart counts, and ends them when the file
`restart.N` appears. Each id name says which unique id the ranks of that attempt read.
"""

import os
import signal
import sys
import time
from pathlib import Path

program, first, last, counts, id_names = sys.argv[1:]
attempts = list(zip(counts.split(","), id_names.split(",")))
for number, (count, id_name) in enumerate(attempts, 1):
    shared = {**os.environ, "TORCHELASTIC_RESTART_COUNT": count, "ID_NAME": id_name}
    running = [
        os.posix_spawn(program, [program], {**shared, "RANK": rank, "LOCAL_RANK": rank})
        for rank in map(str, range(int(first), int(last) + 1))
    ]
    nodes = int(os.environ["WORLD_SIZE"]) // len(running)
    if number < len(attempts):
        while not Path(f"restart.{number}").exists():
            time.sleep(0.05)
            # As in torchrun. This dates a death even where heartbeats were late.
            running = [pid for pid in running if os.waitpid(pid, os.WNOHANG)[0] == 0]
        for pid in running:
            os.kill(pid, signal.SIGTERM)
    for pid in running:
        os.waitpid(pid, 0)
    Path(f"stopped.{number}.{first}").touch()
    # As in a rendezvous, no node starts again before all have stopped.
    while number < len(attempts) and len(list(Path().glob(f"stopped.{number}.*"))) < nodes:
        time.sleep(0.05)
