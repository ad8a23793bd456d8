"""How many CPU cores this process may use."""

import math
import os

from archloom.cgroups import cpu_quotas


def usable_cores() -> int:
    """The cores that the CPU affinity allows, or fewer under a container's quota."""
    return min([os.process_cpu_count() or 1, *map(math.ceil, cpu_quotas())])
