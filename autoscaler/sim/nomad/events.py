"""The event stream: recent changes, as lines of JSON."""

import json
from collections import deque
from collections.abc import Callable, Sequence

import trio
from attrs import define, field

from autoscaler.sim.nomad.jobs import Json

HEARTBEAT = 30.0


@define
class StreamEvents:
    """The recent events, which streams and blocking queries wait on."""

    recent: deque[Json] = field(factory=lambda: deque(maxlen=100))
    published: int = 0
    _arrived: trio.Event = field(factory=trio.Event)

    def publish(self, change: Json) -> None:
        self.recent.append(change)
        self.published += 1
        self._arrived.set()
        self._arrived = trio.Event()

    async def wait(self) -> None:
        await self._arrived.wait()


class Refusal:
    """Nomad 1.11 answers 200 before it checks the token. It then sends not even a heartbeat."""

    async def next(self) -> bytes:
        await trio.sleep_forever()


class Subscription:
    """One client's open event stream."""

    def __init__(
        self,
        changes: StreamEvents,
        topics: Sequence[str],
        index: int,
        visible: Callable[[str], bool],
    ) -> None:
        self._changes, self._topics, self._visible = changes, topics, visible
        # Without an index, a stream starts at the newest change.
        index = index or (changes.recent[-1]["Index"] if changes.recent else 0)
        self._position = changes.published - sum(c["Index"] >= index for c in changes.recent)
        self._heartbeat = trio.current_time()

    async def next(self) -> bytes:
        recent = self._changes.recent
        with trio.move_on_at(self._heartbeat):
            await trio.lowlevel.checkpoint()
            while True:
                while behind := self._changes.published - self._position:
                    if behind > len(recent):
                        return b""  # Nomad drops a subscriber that has fallen behind.
                    change = recent[-behind]
                    self._position += 1
                    if self._wants(change):
                        line = {"Index": change["Index"], "Events": [change]}
                        return json.dumps(line).encode() + b"\n"
                await self._changes.wait()
        self._heartbeat = trio.current_time() + HEARTBEAT
        return b"{}\n"

    def _wants(self, change: Json) -> bool:
        keys = ("", "*", change["Key"], *(change["FilterKeys"] or ()))
        return self._visible(change["Namespace"]) and any(
            name in ("*", change["Topic"]) and key in keys
            for name, _, key in (topic.partition(":") for topic in self._topics)
        )
