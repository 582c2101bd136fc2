"""A thread pool for work that releases the GIL and is too short to justify starting Ray."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

MAX_THREADS = 32
THREADS_PER_CPU = 2  # more than one, because the threads also block on storage


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order. An exception or Ctrl-C cancels the pending calls."""
    executor = ThreadPoolExecutor(min(MAX_THREADS, THREADS_PER_CPU * (os.cpu_count() or 1)))
    try:
        yield from executor.map(function, items)
    finally:
        executor.shutdown(cancel_futures=True)
