"""A launcher that imports a script's frameworks once, and then forks FORKED_RANKS ranks.

Importing is most of a job's time. Python runs this file before the script, so the ranks' stacks
show nothing of it.
"""

import ast
import os
import sys
from pathlib import Path


def import_frameworks(script):
    import torch._dynamo  # noqa: F401 - An optimizer imports it later.

    for statement in ast.parse(script.read_text()).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            module = getattr(statement, "module", None) or statement.names[0].name
            if not script.with_name(f"{module}.py").exists():
                exec(ast.unparse(statement), {})


def fork_ranks(ranks):
    os.environ |= {"LOCAL_WORLD_SIZE": ranks}
    first = int(os.environ.pop("FIRST_FORKED_RANK"))
    for rank in range(int(ranks)):
        if os.fork() == 0:
            os.environ |= {"RANK": str(first + rank), "LOCAL_RANK": str(rank)}
            return
    statuses = [os.wait()[1] for _ in range(int(ranks))]
    os._exit(any(statuses))


if ranks := os.environ.pop("FORKED_RANKS", None):
    import_frameworks(Path(sys.argv[0]))
    fork_ranks(ranks)
