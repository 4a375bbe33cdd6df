"""Puts what a plugin writes into our log, at a rate that cannot drown it."""

import json
import math
import re
from collections import Counter, defaultdict

import structlog
import trio
from attrs import define, field

from autoscaler.text.json_objects import json_object
from autoscaler.text.truncation import cut

log = structlog.get_logger(module="plugin")

LINES_PER_PERIOD = 500
PERIOD = 10.0
_LONGEST_LINE = 16_384
_MOST_FIELDS = 32
_LEVELS = {"trace": "debug", "debug": "debug", "info": "info", "warn": "warning", "error": "error"}
_OURS = ("event", "module", "plugin", "policy", "policy_id", "filename", "lineno", "self")
_PREFIX = re.compile(r"\[(TRACE|DEBUG|INFO|WARN|ERROR)\] *")
_PANIC = ("panic:", "fatal error:")


def parse(line: str) -> tuple[str, str, dict[str, object]]:
    """The level, the message and the fields."""
    found = (json_object(line) if line.startswith("{") else None) or {}
    if "@message" in found:
        names = [key for key in found if re.fullmatch(r"[\w.-]{1,40}", key)][:_MOST_FIELDS]
        fields = {f"{key}_" if key in _OURS else key: _plain(found[key]) for key in names}
        return _LEVELS.get(str(found.get("@level")), "debug"), str(found["@message"]), fields
    if prefix := _PREFIX.match(line):
        return _LEVELS[prefix[1].lower()], line[prefix.end() :], {}
    return "error" if line.startswith(_PANIC) else "debug", line, {}


def _plain(value: object) -> object:
    return value if isinstance(value, int | str) else json.dumps(value, ensure_ascii=False)


@define
class Output:
    """One plugin process's stdout and stderr, on their way to the log."""

    plugin: str
    last_words: str = ""
    """Its panic, or else its latest line that was not a log line for debugging."""
    _panicked: bool = False
    _partial: dict[object, bytes] = field(factory=lambda: defaultdict(bytes))
    _period_ends: float = -math.inf
    _lines: Counter[bool] = field(factory=Counter)
    """In this period, by whether they are for debugging: those must not crowd out the others."""

    async def follow(self, stream: trio.abc.ReceiveStream, begun: bytes = b"") -> None:
        await self.take(stream, begun)
        async for chunk in stream:
            await self.take(stream, bytes(chunk))
        await self.take(stream, b"\n")

    async def take(self, stream: object, chunk: bytes) -> None:
        *lines, rest = (self._partial[stream] + chunk).split(b"\n")
        self._partial[stream] = rest[:_LONGEST_LINE]
        if trio.current_time() >= self._period_ends:
            self._period_ends = trio.current_time() + PERIOD
            self._lines.clear()
        for count, line in enumerate(filter(bytes.strip, lines), 1):
            self._log(line[:_LONGEST_LINE].decode(errors="replace").rstrip())
            if count % 100 == 0:
                # A flood slows the plugin, and not the policies.
                await trio.sleep(0.002)

    def _log(self, line: str) -> None:
        level, message, fields = parse(line)
        panics = line.startswith(_PANIC) and not self._panicked
        if panics or not (self._panicked or (level == "debug" and message != line)):
            self.last_words = cut(message, 500)
        self._panicked |= panics
        level = "error" if self._panicked and not line.startswith("{") else level
        self._lines[level == "debug"] += 1
        if panics or self._lines[level == "debug"] <= LINES_PER_PERIOD:
            getattr(log.bind(**fields), level)(message, plugin=self.plugin)
        elif self._lines[level == "debug"] == LINES_PER_PERIOD + 1:
            say = log.debug if level == "debug" else log.warning
            say("the plugin writes too much; dropping its lines for a while", plugin=self.plugin)
