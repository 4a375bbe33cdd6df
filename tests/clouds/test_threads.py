import subprocess
import sys
import threading
from functools import partial

import trio
import trio.testing

from autoscaler.tasks.sdk_threads import READERS, Threads


async def test_abandoned_reads_keep_their_places_but_starve_no_write_and_no_other_cloud():
    threads, released, started = Threads(), threading.Event(), threading.Semaphore(0)
    ran = []

    def hang():
        started.release()
        released.wait(60)

    read = threads.readers("aws").run
    try:
        async with trio.open_nursery() as nursery:
            for _ in range(READERS):
                nursery.start_soon(read, hang)
            for _ in range(READERS):
                assert await trio.to_thread.run_sync(partial(started.acquire, timeout=60))
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(read, partial(ran.append, "read"))
            await trio.testing.wait_all_tasks_blocked()
            await threads.writers("aws").run(partial(ran.append, "write"))
            await threads.readers("gce").run(partial(ran.append, "other cloud"))
            assert ran == ["write", "other cloud"]
            released.set()
    finally:
        released.set()
    assert ran[-1] == "read"


def test_the_settings_and_the_threads_import_no_sdk():
    script = (
        "import sys, autoscaler.plugins.registry, autoscaler.tasks.sdk_threads;"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "autoscaler" in loaded
    assert not loaded & {"boto3", "botocore", "google", "grpc", "requests", "urllib3"}
    assert not loaded & {"azure", "ibm_cloud_sdk_core", "ibm_vpc", "msal"}
