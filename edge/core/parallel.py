"""Parallel map for offline work. Threads suffice: the decoders, onnxruntime and the kernels release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from typing import TypeVar

JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")
WORKER_COUNT = min(os.cpu_count() or 1, 8)  # each worker holds one or two images in memory


def map_ordered(
    work: Callable[[JobT], ResultT],
    jobs: Iterable[JobT],
    worker_count: int = WORKER_COUNT,
    max_pending: int | None = None,
) -> Iterator[ResultT]:
    """Yield `work(job)` for each job, in order. At most `max_pending` results are buffered, which bounds memory."""
    pool = ThreadPoolExecutor(worker_count)
    pending = deque[Future[ResultT]]()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > (max_pending or 2 * worker_count):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def prefetch_items(items: Iterator[ResultT], max_pending: int) -> Iterator[ResultT]:
    """Yield `items` while a background thread computes up to `max_pending` ahead. No item may be None."""
    for item in map_ordered(lambda iterator: next(iterator, None), repeat(items), 1, max_pending):
        if item is None:
            return
        yield item
