"""Ordered maps over threads. Decoders and PyTorch both release the interpreter lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_WORKERS = 4  # beyond this the Python between the kernels is the limit


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


@contextmanager
def _pool(workers: int, start: Callable[[], object] | None = None) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(workers, initializer=start)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _ahead(pool: Executor, function: Callable[[T], R], items: Iterable[T], lead: int) -> Iterator[R]:
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > lead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def prefetch(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, running a few items ahead of the consumer."""
    workers = min(os.cpu_count() or 1, 8)
    with _pool(workers) as pool:
        yield from _ahead(pool, function, items, 2 * workers)


@contextmanager
def network_workers(most: int = MAX_WORKERS) -> Iterator[Executor]:
    """Threads that split PyTorch's cores, so that one's decoding and Python overlap another's arithmetic."""
    import torch

    cores, on_gpu = torch.get_num_threads(), torch.cuda.is_initialized()
    workers = MAX_WORKERS if on_gpu else max(min(cores, most, MAX_WORKERS), 1)
    start = partial(torch.cuda.set_device, torch.cuda.current_device()) if on_gpu else None
    torch.set_num_threads(max(cores // workers, 1))
    try:
        with _pool(workers, start) as pool:
            yield pool
    finally:
        torch.set_num_threads(cores)


def infer(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` for a function that decodes images and runs a network without gradients.

    Use the iterator up before other PyTorch work: the cores stay split until then.
    """
    import torch

    def work(item: T) -> R:
        with torch.no_grad():
            return function(item)

    items = iter(items)
    first = list(islice(items, MAX_WORKERS))  # a lone item gets every core
    with network_workers(len(first)) as pool:
        yield from _ahead(pool, work, chain(first, items), 2 * MAX_WORKERS)
