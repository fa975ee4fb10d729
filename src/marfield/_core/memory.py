"""Refusing work that cannot fit in memory, before the system kills it."""

from functools import cache
from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@cache
def machine_memory() -> int:
    """Return the bytes of memory that the machine has, or that its container may use."""
    total = int(psutil.virtual_memory().total)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(total, int(limit)) if limit.isdigit() else total


def require_memory(size: float, what: str) -> None:
    if size > machine_memory():
        raise MemoryError(
            f"{what} needs about {size / 1e9:,.0f} GB of memory, "
            f"and this machine has {machine_memory() / 1e9:,.0f} GB."
        )
