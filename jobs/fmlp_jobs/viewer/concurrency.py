"""Parallel reads of parts, with a bound on their memory that does not depend on the number of CPUs."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

_THREAD_COUNT = 6  # each thread uses up to 60 MB


def map_in_batches[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, computing only one batch of results ahead."""
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        for batch in batched(items, _THREAD_COUNT):
            yield from executor.map(function, batch)
