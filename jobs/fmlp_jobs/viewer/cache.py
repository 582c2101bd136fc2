"""A thread-safe cache that is bounded by the size of its values."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import cachetools

_ENTRY_OVERHEAD_BYTES = 1_000


def _estimate_bytes(value: Any) -> int:
    """Return the size of bytes, an array, a table or a tuple. Other types count as `_ENTRY_OVERHEAD_BYTES`."""
    if isinstance(value, tuple):
        return sum(map(_estimate_bytes, value))
    return _ENTRY_OVERHEAD_BYTES + (len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0))


class MemoryCache:
    """Keeps the most recently used values, up to `max_bytes` in total. Keys must include the versions of the files."""

    def __init__(self, max_bytes: int) -> None:
        self._entries = cachetools.LRUCache[Hashable, Any](max_bytes, _estimate_bytes)
        self._condition = threading.Condition()
        self._get_or_load = cachetools.cached(self._entries, lambda key, load: key, condition=self._condition)(
            lambda key, load: load()
        )

    def get(self, key: Hashable) -> Any:
        """Return the value of `key`, or None if it is not cached."""
        with self._condition:
            return self._entries.get(key)

    def put(self, key: Hashable, value: Any) -> None:
        """Cache `value`, unless it is larger than the cache."""
        with self._condition, suppress(ValueError):
            self._entries[key] = value

    def get_or_load[Value](self, key: Hashable, load: Callable[[], Value]) -> Value:
        """Return the cached value of `key`, or call `load` once, even if several threads request `key` concurrently."""
        return self._get_or_load(key, load)
