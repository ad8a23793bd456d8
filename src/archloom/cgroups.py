"""The limits that Linux control groups, and so containers and job schedulers, put on this process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIP, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cpu_quotas() -> list[float]:
    """Every quota that applies, in cores."""
    found = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return [quota / period for quota, period in found]


def memory_limits() -> list[int]:
    """Every limit that applies, in bytes."""
    return [limit for name in ("memory.max", "memory.limit_in_bytes") for (limit,) in _limits("memory", name)]


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that sets a limit. No limit is written as "max" or -1."""
    for folder in _groups(controller):
        with suppress(OSError, ValueError):
            numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits bind it too.

    A container may be told its full path but have only its own group mounted, which is then found at the top.
    """
    with suppress(OSError):  # not Linux
        for line in _MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, group = _MOUNT / controller if controllers else _MOUNT, PurePosixPath(name.lstrip("/"))
                yield from (mount / each for each in (group, *group.parents))
