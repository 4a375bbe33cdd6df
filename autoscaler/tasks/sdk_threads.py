"""Worker threads for the clouds' SDKs and for plugins, which block. This imports no SDK."""

from autoscaler.tasks.limiter import Limiter
from autoscaler.tasks.threads import ThreadPool

READERS = 32
WRITERS = 16


class Threads:
    """Each provider's thread pools. An agent has one, so that the limits hold across reloads."""

    def __init__(self) -> None:
        self._pools: dict[str, ThreadPool] = {}

    def readers(self, provider: str, size: int = READERS) -> ThreadPool:
        return self._pool(f"threads for reads by {provider}", size)

    def writers(self, provider: str) -> ThreadPool:
        return self._pool(f"threads for writes by {provider}", WRITERS)

    def _pool(self, what: str, size: int) -> ThreadPool:
        if (pool := self._pools.get(what)) is None:
            pool = self._pools[what] = ThreadPool(Limiter(size, what))
        pool.limiter.resize(size)
        return pool
