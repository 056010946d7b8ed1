"""Ordered maps over threads. Decoders and PyTorch both release the interpreter lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_WORKERS = 4  # beyond this the Python between the kernels is the limit


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def prefetch(function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """`map`, running a few items ahead of the consumer."""
    workers = workers or min(os.cpu_count() or 1, 8)
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def infer(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` for a function that decodes images and runs a network without gradients.

    The cores are split between workers, so that one's decoding and Python overlap another's matrix
    products. Use the iterator up before other PyTorch work: the split lasts until then.
    """
    import torch

    cores = torch.get_num_threads()
    on_gpu = torch.cuda.is_initialized()
    workers = MAX_WORKERS if on_gpu else min(cores, MAX_WORKERS)
    gpu = torch.cuda.current_device() if on_gpu else -1  # -1 selects nothing

    def work(item: T) -> R:
        with torch.no_grad(), torch.cuda.device(gpu):
            return function(item)

    torch.set_num_threads(max(cores // workers, 1))
    try:
        yield from prefetch(work, items, workers)
    finally:
        torch.set_num_threads(cores)
