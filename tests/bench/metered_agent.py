"""The agent, keeping in a file the CPU seconds that its decision log and alerts have taken.

Two runs differ by more than that, so it is measured where it is spent: in the subscriber, the
two tasks, and the thread that writes. The stopwatch's own cost is included.
"""

import sys
import threading
import time
import types
from pathlib import Path

from autoscaler.agent.alert_watch import AlertWatch
from autoscaler.cli.main import main
from autoscaler.events.decision_log.keeper import Keeper
from autoscaler.events.decision_log.recorder import Recorder
from autoscaler.events.decision_log.writer import FileWriter

spent = [0.0]


def timed(function):
    def call(*arguments):
        began = time.thread_time()
        try:
            return function(*arguments)
        finally:
            spent[0] += time.thread_time() - began

    return call


def timed_task(function):
    @types.coroutine
    def step_through(coroutine):
        send, given = timed(coroutine.send), None
        while True:
            try:
                given = yield send(given)
            except StopIteration as end:
                return end.value

    async def run(*arguments):
        return await step_through(function(*arguments))

    return run


def publish(path):
    while True:
        path.with_suffix(".new").write_text(str(spent[0]))
        path.with_suffix(".new").replace(path)
        time.sleep(1)


if __name__ == "__main__":
    Recorder.notice, FileWriter.write = timed(Recorder.notice), timed(FileWriter.write)
    Keeper.run, AlertWatch.run = timed_task(Keeper.run), timed_task(AlertWatch.run)
    threading.Thread(target=publish, args=[Path(sys.argv.pop(1))], daemon=True).start()
    main()
