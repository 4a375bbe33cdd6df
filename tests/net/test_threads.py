import threading
from functools import partial

import trio

from autoscaler.tasks.limiter import Limiter
from autoscaler.tasks.threads import ThreadPool


async def test_threads_that_never_return_give_up_their_places_after_a_minute(mock_clock):
    pool, released = ThreadPool(Limiter(2, "threads")), threading.Event()
    started, ended = threading.Semaphore(0), []

    def hang():
        started.release()
        ended.append(released.wait(60))

    try:
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(pool.run, hang)
                assert await trio.to_thread.run_sync(partial(started.acquire, timeout=60))
            nursery.cancel_scope.cancel()
        assert pool.limiter.in_use == 2
        mock_clock.jump(60)
        assert await pool.run(lambda: "answered") == "answered"
        assert not ended
    finally:
        released.set()
