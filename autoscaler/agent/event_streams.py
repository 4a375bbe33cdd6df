"""Keeps Nomad's event streams open across reloads, or each would cost a request for every job."""

from collections.abc import Mapping
from typing import NamedTuple

import trio
from attrs import define, field

from autoscaler.config.agent import Nomad
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.event_stream import EventStream
from autoscaler.tasks import bugs

Key = tuple[str, Nomad]
"""A `nomad-target`'s name and settings."""


class WantedStream(NamedTuple):
    """An event stream that a config needs, with that config's client."""

    stream: EventStream
    client: NomadClient


@define
class EventStreams:
    """The event streams of the config in use."""

    running: Mapping[Key, EventStream] = field(factory=dict)
    """Replaced and never changed, since a load reads it from a thread."""
    _scopes: dict[Key, trio.CancelScope] = field(factory=dict)

    def switch_to(self, wanted: Mapping[Key, WantedStream], nursery: trio.Nursery) -> None:
        for key in self._scopes.keys() - wanted.keys():
            self._scopes.pop(key).cancel()
        for key, (stream, client) in wanted.items():
            stream.client = client  # Its certificates may be newer.
            if key not in self._scopes:
                self._scopes[key] = scope = trio.CancelScope()
                nursery.start_soon(_run, stream, scope, name="job events")
        self.running = {key: each.stream for key, each in wanted.items()}


async def _run(stream: EventStream, scope: trio.CancelScope) -> None:
    with scope:
        await bugs.keep_running(stream.run)
