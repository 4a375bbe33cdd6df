"""The agent as a process: real signals, a real port and standard error."""

import contextlib
import gc
import os
import resource
import signal
import sys
import time
from functools import partial

import structlog
import trio

from autoscaler import __version__
from autoscaler.agent.agent import Agent
from autoscaler.agent.host import Host
from autoscaler.agent.loading import Inputs, Loaded, Rejected
from autoscaler.agent.signals import Signals
from autoscaler.agent.systemd import Systemd
from autoscaler.api import server
from autoscaler.api.routes import build_app
from autoscaler.events.decision_log.location import state_directory
from autoscaler.events.log.writer import LogWriter
from autoscaler.events.metrics.sinks import run_sinks
from autoscaler.runtime.events import subscribed
from autoscaler.tasks import bugs
from autoscaler.text.escaping import printable

log = structlog.get_logger(module="agent")

_OPEN_FILES = 65_536


class _Clock(trio.abc.Clock):
    """Trio's own adds an offset in Python, and a tick asks the time twenty times."""

    current_time = staticmethod(time.monotonic)

    def start_clock(self) -> None:
        pass

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return deadline - time.monotonic()


def run_process(inputs: Inputs, signals: Signals) -> int:
    """Return the exit code."""
    allow_more_open_files()
    output = LogWriter(sys.stderr.fileno())
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    host = Host(
        write_log=output.write,
        colour=colour,
        notify=Systemd(os.environ).notify,
        state_directory=state_directory(os.environ),
        is_reachable=True,
    )
    try:
        return trio.run(_run, inputs, host, signals, output, clock=_Clock())
    finally:
        output.flush(timeout=1)


def allow_more_open_files() -> None:
    """One slow source may need as many connections as the usual soft limit of 1,024 allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        # macOS refuses more than a maximum of its own, which it does not report here.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _run(inputs: Inputs, host: Host, signals: Signals, output: LogWriter) -> int:
    agent = Agent(inputs, host)
    # Until the signals are delivered, a stop ends the process at once, even if a file hangs.
    loaded = await agent.load()
    if isinstance(loaded, Rejected):
        for problem in loaded.errors:
            host.write_log(printable(str(problem)))
        return 1
    settings = loaded.config.http
    address = f"{settings.bind_address}:{settings.bind_port}"
    try:
        listener = server.listen(settings)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        host.write_log(f"error: cannot listen on {address}: {cause}")
        return 1

    _start(agent, loaded, address)
    with listener, subscribed(agent.state.subscribers):
        async with trio.open_nursery() as nursery:
            _route_signals(signals, agent, nursery)
            tasks = {
                "sinks": partial(run_sinks, agent.exposition, agent.wait_for_a_config, host.chance),
                "watchdog": partial(Systemd(host.env).feed_watchdog),
                "http": partial(server.serve_forever, build_app(agent), listener, host.chance),
                "lost log lines": partial(_report_dropped_lines, output),
                "garbage collector": partial(_pace_the_collector, agent),
            }
            for name, task in tasks.items():
                nursery.start_soon(partial(bugs.keep_running, task), name=name)
            host.notify("READY=1")
            await agent.run(loaded)
            nursery.cancel_scope.cancel()
    log.info("agent stopped")
    return 0


def _start(agent: Agent, loaded: Loaded, address: str) -> None:
    agent.adopt(loaded)
    log.info(
        "agent started",
        version=__version__,
        http=address,
        nomad=str(loaded.nomad.http.route.address),
        dashboard=f"http://{address}/ui",
        shadow=loaded.config.shadow or None,
        namespaces=",".join(loaded.config.nomad.namespaces),
    )


def _route_signals(signals: Signals, agent: Agent, nursery: trio.Nursery) -> None:
    @bugs.contained()
    def handle(number: int) -> None:
        if number == signal.SIGHUP:
            agent.request_reload()
        elif number == signal.SIGUSR1:
            dumping = any(task.name == "dump" for task in nursery.child_tasks)
            if not (dumping or agent.stopping):
                nursery.start_soon(agent.log_dump, name="dump")
        else:
            log.info("stopping", signal=signal.Signals(number).name)
            agent.stop()

    token = trio.lowlevel.current_trio_token()

    def deliver(number: int) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(handle, number, idempotent=True)

    signals.deliver_to(deliver)


async def _report_dropped_lines(output: LogWriter) -> None:
    reported = 0
    while True:
        await trio.sleep(60)
        if (dropped := output.dropped) > reported:
            log.warning("log lines were lost: nothing was reading them", lines=dropped - reported)
            reported = dropped


async def _pace_the_collector(agent: Agent) -> None:
    """Left alone, it takes a third of the CPU to search the policies, which make no garbage."""
    gc.freeze()
    known = None
    while True:
        before, known = known, len(agent.state.store.states)
        # More than a reload makes anew for each policy, so that one does not set it off.
        gc.set_threshold(10_000 + 120 * known, 3, 3)
        # With few policies, each waking of the agent counts.
        await trio.sleep(10 if known and known == before else 1)
