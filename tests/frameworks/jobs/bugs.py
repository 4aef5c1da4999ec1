"""The switch by which a test plants a bug in a job. Without one, every job here is healthy.

Apart from that the jobs are ordinary user scripts. They know nothing of the simulator.
"""

import os


def planted(name):
    return os.environ.get("PLANTED_BUG") == name
