import random

import trio

_FIRST = 0.25
_LONGEST = 10.0


class Backoff:
    """Waits that double, with jitter, and never give up."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._ceiling = _FIRST

    async def wait(self) -> None:
        pause = self._chance.uniform(max(_FIRST, self._ceiling / 2), self._ceiling)
        self._ceiling = min(self._ceiling * 2, _LONGEST)
        await trio.sleep(pause)

    def reset(self) -> None:
        self._ceiling = _FIRST
