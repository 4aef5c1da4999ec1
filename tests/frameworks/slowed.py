"""Jobs on two nodes with different clocks, in which some ranks are slowed on purpose."""

from frameworks.running import FrameworkJob

TIMES = {"host": {}, "markers": {"NCCLSPY_GPU_PROGRESS": 1}, "transport": {"NCCLSPY_TRANSPORT": 1}}


def slowed_job(folder, name, times, *, seconds, rank, factor, steps, first_slow_step=1, flags=()):
    pace = {"PACE": f"{seconds},{rank},{factor},{first_slow_step},{steps}"}
    return FrameworkJob(
        folder, name, nodes=(2, 2), skewed=True, flags=flags, variables=pace | TIMES[times]
    )
