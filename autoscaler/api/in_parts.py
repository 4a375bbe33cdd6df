"""A long reply, made in the time that the policies leave."""

from collections.abc import Awaitable, Callable, Iterator

import trio
from starlette.responses import StreamingResponse
from starlette.types import Send

# An agent that is always behind must still be able to tell so, within a scrape's usual 10 s.
_GIVES_WAY_FOR = 3.0
_LONGEST_TURN = 0.02


class InParts(StreamingResponse):
    """Never whole in memory. It waits for the policies that are due, and then takes turns."""

    def __init__(
        self,
        give_way: Callable[[float], Awaitable[None]],
        seconds: float,
        parts: Iterator[bytes],
        media_type: str,
    ) -> None:
        """`give_way` waits for more urgent work, until the time that it is given at most."""
        super().__init__((), media_type=media_type)
        self._give_way, self._seconds, self._parts = give_way, seconds, parts

    async def stream_response(self, send: Send) -> None:
        impatient_at, turn = trio.current_time() + _GIVES_WAY_FOR, 0.0
        with trio.move_on_after(self._seconds):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while (body := self._made_in(turn)) is not None:
                paused = trio.current_time()
                await send({"type": "http.response.body", "body": body, "more_body": True})
                await trio.lowlevel.checkpoint()
                await self._give_way(impatient_at)
                # A busy agent comes back here seldom, and one part a time would then take minutes.
                turn = min(trio.current_time() - paused, _LONGEST_TURN)
            await send({"type": "http.response.body", "body": b""})

    def _made_in(self, seconds: float) -> bytes | None:
        """One part or more, or None at the end."""
        made, until = [], trio.current_time() + seconds
        for part in self._parts:
            made.append(part)
            if trio.current_time() >= until:
                break
        return b"".join(made) if made else None
