"""How many CPU cores this process may use."""

import math
import os
import sys

from archloom.cgroups import cpu_quotas


def usable_cores() -> int:
    """The machine's cores, or fewer under a CPU affinity or a container's quota, which `os.cpu_count` ignores."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, cpu_quotas())])
