from collections.abc import Callable
from pathlib import Path

import structlog
import trio
import webencodings
from attrs import define, field

from autoscaler.decide.settings import BadSetting
from autoscaler.net.address import is_header
from autoscaler.tasks.threads import RunBlocking

log = structlog.get_logger(module="nomad")

_FRESH_FOR = 1.0
_READ_WITHIN = 1.0
_LONGEST = 16_384


def read_token(path: str) -> str:
    """Read the file, which blocks. No error quotes its contents."""
    try:
        if not Path(path).is_file():
            raise BadSetting("token_file", f"names no file: {path}")
        with Path(path).open("rb") as file:
            data = file.read(_LONGEST + 1)
        token = webencodings.decode(data, "utf-8", errors="strict")[0].strip()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is not text"
        raise BadSetting("token_file", f"cannot be read from {path}: {cause}") from None
    one_word = len(token.split()) == 1 and token.isascii() and is_header("X", token)
    if not one_word or len(data) > _LONGEST:
        raise BadSetting("token_file", f"must hold a token and nothing else, and {path} does not")
    return token


@define
class TokenFile:
    """A Nomad token that is read again when its file changes."""

    path: str
    token: str = field(repr=False)
    run_blocking: RunBlocking
    on_change: Callable[[str], None]
    _fresh_until: float | None = None
    _reading: bool = False
    _complaint: str = ""

    async def current(self, *, afresh: bool = False) -> str:
        """While the file is missing, empty or hung, the last good token stands."""
        now = trio.current_time()
        if self._reading or not (afresh or self._fresh_until is None or now >= self._fresh_until):
            return self.token
        self._fresh_until = now + _FRESH_FOR
        try:
            with trio.move_on_after(_READ_WITHIN):
                if (token := await self.run_blocking(self._read)) != self.token:
                    self.on_change(token)
                self.token, self._complaint = token, ""
        except BadSetting as error:
            if self._complaint != str(error):
                self._complaint = str(error)
                log.warning("the last token stays in use", error=self._complaint)
        return self.token

    def _read(self) -> str:
        # Set and cleared by the thread, so that a hung file system does not pile threads up.
        self._reading = True
        try:
            return read_token(self.path)
        finally:
            self._reading = False
