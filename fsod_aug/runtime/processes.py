"""Running under torchrun. With one process each function does the obvious thing."""

import atexit
import os
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


@cache
def _distributed() -> Any:
    import torch.distributed as dist
    from torch import cuda

    # The others wait while the first process does a stage alone, which can take hours.
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if cuda.is_available() else "gloo", timeout=timedelta(days=2)
    )
    atexit.register(dist.destroy_process_group)
    return dist


def gather(value: T) -> list[T]:
    """Every process's value, in order of rank, on every process."""
    if count() == 1:
        return [value]
    values: list[T] = [value] * count()
    _distributed().all_gather_object(values, value)
    return values


def from_first(value: T) -> T:
    """The first process's value. Also a barrier."""
    return gather(value)[0]


def add_up(tensor: Any) -> None:
    """Replace a tensor by its sum over the processes."""
    if count() > 1:
        _distributed().all_reduce(tensor)
