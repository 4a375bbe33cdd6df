"""The event stream: recent changes, as lines of JSON."""

import json
from collections import deque
from collections.abc import Callable, Sequence

import trio
from attrs import define, field, frozen

HEARTBEAT = 30.0


@frozen
class StreamEvent:
    """One event on Nomad's event stream."""

    index: int
    topic: str
    type: str
    key: str
    namespace: str
    filter_keys: tuple[str, ...]
    payload: dict[str, object]

    def matches(self, topic: str) -> bool:
        name, _, key = topic.partition(":")
        return name in ("*", self.topic) and key in ("", "*", self.key, *self.filter_keys)

    def as_json(self) -> dict[str, object]:
        return {
            "Index": self.index,
            "Topic": self.topic,
            "Type": self.type,
            "Key": self.key,
            "Namespace": self.namespace,
            "FilterKeys": self.filter_keys or None,
            "Payload": {self.topic: self.payload},
        }


@define
class StreamEvents:
    """The recent events, which streams and blocking queries wait on."""

    recent: deque[StreamEvent] = field(factory=lambda: deque(maxlen=100))
    published: int = 0
    _arrived: trio.Event = field(factory=trio.Event)

    def publish(self, change: StreamEvent) -> None:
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
        index = index or (changes.recent[-1].index if changes.recent else 0)
        self._position = changes.published - sum(c.index >= index for c in changes.recent)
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
                    if self._visible(change.namespace) and any(map(change.matches, self._topics)):
                        line = {"Index": change.index, "Events": [change.as_json()]}
                        return json.dumps(line).encode() + b"\n"
                await self._changes.wait()
        self._heartbeat = trio.current_time() + HEARTBEAT
        return b"{}\n"
