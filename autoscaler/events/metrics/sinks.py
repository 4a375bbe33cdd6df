"""Sends metrics to statsd, statsite and DogStatsD. Recording one only adds to a bounded queue."""

import contextlib
import random
import re
import socket
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import trio
from attrs import define, field

from autoscaler.config.connections import SINKS, sink_address
from autoscaler.decide.settings import BadSetting
from autoscaler.events.metrics.exposition import Exposition
from autoscaler.events.metrics.store import MetricKind, MetricSeries
from autoscaler.runtime.conditions import Conditions
from autoscaler.tasks.backoff import Backoff
from autoscaler.tasks.bugs import describe

_TYPES = {MetricKind.COUNTER: "c", MetricKind.GAUGE: "g", MetricKind.TIMER: "ms"}
# Names come from users, and these would end a field or a line.
_IN_A_NAME = re.compile(r"[\s:|@#\x00-\x1f]")
_IN_A_TAG = re.compile(r"[\s,|#\x00-\x1f]")


def statsd_line(naming: Exposition, series: MetricSeries, value: float) -> str:
    """It has no labels, so their values go into the name."""
    name = ".".join([naming.name(series), *naming.labels(series).values()])
    return f"{_IN_A_NAME.sub('_', name)}:{value:f}|{_TYPES[series.kind]}"


def dogstatsd_line(naming: Exposition, series: MetricSeries, value: float) -> str:
    pairs = (f"{key}:{each.replace(':', '_')}" for key, each in naming.labels(series).items())
    tags: Sequence[str] = [
        _IN_A_TAG.sub("_", tag) for tag in (*naming.settings.dogstatsd_tags, *pairs)
    ]
    number = f"{value:f}" if series.kind is MetricKind.TIMER else f"{value:.15g}"
    line = f"nomad-autoscaler.{series.name}:{number}|{_TYPES[series.kind]}"
    return f"{line}|#{','.join(tags)}" if tags else line


QUEUE = 100_000
_PACKET = 1400
_GATHER_FOR = 0.1
_SEND_WITHIN = 5.0
_POLICY_GAUGES_EVERY = 10.0
_SERIES_AT_A_TIME = 1000
# A datagram socket never learns that its name now means another host.
_RECONNECT_EVERY = 60.0


Expose = Callable[[], Exposition]
"""It sets the agent's gauges."""
Reloaded = Callable[[], Awaitable[None]]


@define
class _Sink:
    key: str
    where: tuple[str, int] | str
    naming: Exposition
    queue: deque[tuple[MetricSeries, float]] = field(factory=lambda: deque(maxlen=QUEUE))

    async def run(self, chance: random.Random) -> None:
        conditions, backoff = Conditions(), Backoff(chance)
        while True:
            try:
                await self._serve_a_while(conditions)
                backoff.reset()
            except* (OSError, UnicodeError, trio.TooSlowError) as errors:
                cause = (
                    "no answer in time" if errors.subgroup(trio.TooSlowError) else describe(errors)
                )
                conditions.report(
                    "sink", "cannot send metrics", cause, sink=self.key, module="telemetry"
                )
                await backoff.wait()

    async def _serve_a_while(self, conditions: Conditions) -> None:
        kind = socket.SOCK_STREAM if self.key == "statsite_address" else socket.SOCK_DGRAM
        with trio.fail_after(_SEND_WITHIN):
            connection = await _connect(self.where, kind)
        with connection:
            started = trio.current_time()
            while kind == socket.SOCK_STREAM or trio.current_time() - started < _RECONNECT_EVERY:
                await trio.sleep(_GATHER_FOR)
                while self.queue:
                    packet = self._packet()
                    with trio.fail_after(_SEND_WITHIN):
                        while packet:
                            packet = packet[await connection.send(packet) :]
                # A datagram is refused only by the send after it.
                if trio.current_time() - started > _SEND_WITHIN:
                    conditions.clear("sink", sink=self.key)

    def _packet(self) -> bytes:
        render = dogstatsd_line if self.key == "dogstatsd_address" else statsd_line
        packet = b""
        while self.queue:
            line = (
                render(self.naming, *self.queue[0]).encode(errors="replace")[: 4 * _PACKET] + b"\n"
            )
            if packet and len(packet) + len(line) > _PACKET:
                break
            packet += line
            self.queue.popleft()
        return packet


async def run_sinks(expose: Expose, reloaded: Reloaded, chance: random.Random) -> None:
    """Run until cancelled, following the config as it is reloaded."""
    while True:
        naming = expose()
        sinks = []
        for key in SINKS:
            # An empty address is none, and a bad one has had its warning.
            with contextlib.suppress(BadSetting):
                sinks.append(_Sink(key, sink_address(key, getattr(naming.settings, key)), naming))
        naming.metrics.queues = [sink.queue for sink in sinks]
        async with trio.open_nursery() as nursery:
            for sink in sinks:
                nursery.start_soon(sink.run, chance, name=sink.key)
            await (_collect_until_changed(expose, naming) if sinks else reloaded())
            nursery.cancel_scope.cancel()


async def _collect_until_changed(expose: Expose, naming: Exposition) -> None:
    metrics, policies_at, agent_at = naming.metrics, 0.0, 0.0
    while expose().settings == naming.settings:
        now = trio.current_time()
        if now >= agent_at:
            policies, agent_at = now >= policies_at, now + naming.settings.collection_interval
            if policies:
                policies_at = now + _POLICY_GAUGES_EVERY
            for number, series in enumerate(metrics if policies else metrics.of_the_agent(), 1):
                if number % _SERIES_AT_A_TIME == 0:
                    await trio.lowlevel.checkpoint()
                if series.kind is MetricKind.GAUGE:
                    for queue in metrics.queues:
                        queue.append((series, series.value))
        await trio.sleep(max(min(naming.settings.collection_interval, 1), _GATHER_FOR))


async def _connect(where: tuple[str, int] | str, kind: socket.SocketKind) -> trio.socket.SocketType:
    candidates: list[tuple[socket.AddressFamily, Any]]
    if isinstance(where, str):
        candidates = [(socket.AF_UNIX, where)]
    else:
        found = await trio.socket.getaddrinfo(*where, type=kind)
        # A datagram cannot tell which address is served, and it is usually the IPv4 one.
        candidates = sorted(((each[0], each[4]) for each in found), key=lambda pair: pair[0])
    failure = OSError("the name has no address")
    for family, address in candidates:
        connection = trio.socket.socket(family, kind)
        try:
            await connection.connect(address)
        except BaseException as error:
            connection.close()
            if not isinstance(error, OSError):
                raise
            failure = error
        else:
            return connection
    raise failure
