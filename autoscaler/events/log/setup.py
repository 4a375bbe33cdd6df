"""Configures structlog: plain lines for people, or JSON with hclog's keys."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import structlog
from attrs import define, frozen
from structlog.processors import CallsiteParameter, CallsiteParameterAdder
from structlog.typing import EventDict, Processor

from autoscaler.config.agent import AgentConfig
from autoscaler.events.log.lines import write_line
from autoscaler.events.redaction import ANY_POLICY, Redactor
from autoscaler.runtime.events import AgentEvent, Decided
from autoscaler.text.escaping import printable

_LEVELS = {
    "trace": logging.DEBUG,
    "debug": logging.DEBUG,
    "warn": logging.WARNING,
    "error": logging.ERROR,
    "off": logging.CRITICAL,
}
_COLOURS = {"debug": "2", "info": "32", "warn": "33", "error": "31"}
_BARE = re.compile(r'[^\s"=]+')
_LONGEST_VALUE = 8192
_NOT_CALLERS = [
    "autoscaler.events.log",
    "autoscaler.runtime.conditions",
    "autoscaler.runtime.events",
]


@frozen
class _Lines:
    write: Callable[[str], None]

    def __getattr__(self, level: str) -> Callable[[str], None]:
        return self.write


@define(kw_only=True)
class Logs:
    """The agent's log: its level and format, and the subscriber that writes events to it."""

    write: Callable[[str], None]
    """Takes one line, without its newline, and must not block."""
    now: Callable[[], float]
    redact: Redactor
    colour: bool = False
    _level: int = logging.INFO

    def notice(self, event: AgentEvent) -> None:
        # There is one on every tick, and even a line that is filtered out has a cost.
        if self._level <= logging.DEBUG or not isinstance(event, Decided):
            write_line(event)

    def configure(self, config: AgentConfig) -> None:
        processors: list[Processor] = [structlog.contextvars.merge_contextvars]
        if config.log_include_location:
            place = (CallsiteParameter.FILENAME, CallsiteParameter.LINENO)
            processors.append(CallsiteParameterAdder(place, _NOT_CALLERS))
        processors += [self._standardise, _as_json if config.log_json else self._as_text]
        self._level = _LEVELS.get(config.log_level.strip().lower(), logging.INFO)
        structlog.configure(
            processors=processors,
            wrapper_class=structlog.make_filtering_bound_logger(self._level),
            logger_factory=lambda *_: _Lines(self.write),
        )

    def dump(self, lines: Sequence[str], config: AgentConfig) -> None:
        """Whatever the level, since it was asked for. They count as one line in the queue."""
        render = _as_json if config.log_json else self._as_text
        events = (
            self._standardise(None, "info", {"event": line, "module": "dump"}) for line in lines
        )
        self.write("\n".join(render(None, "", event) for event in events))

    def _standardise(self, _: object, level: str, event: EventDict) -> EventDict:
        time = datetime.fromtimestamp(self.now(), UTC).isoformat(timespec="microseconds")
        policy_id = event.pop("policy_id", None)
        # A plugin's own lines may be about any policy.
        author = ANY_POLICY if event.get("module") == "plugin" else None
        line: dict[str, Any] = {
            "@timestamp": time.replace("+00:00", "Z"),
            "@level": "warn" if level == "warning" else level,
            "@module": event.pop("module", "agent"),
            "@message": self._clean(event.pop("event"), author),
        }
        if "event_name" in event:
            line["@event"] = event.pop("event_name")
        if "filename" in event:
            line["@caller"] = f"{event.pop('filename')}:{event.pop('lineno')}"
        if "policy" in event:
            line["policy"] = str(event.pop("policy"))[:_LONGEST_VALUE]
        line |= {
            key: self._clean(value, author or policy_id)
            for key, value in event.items()
            if value is not None
        }
        return line | ({"policy_id": policy_id} if policy_id else {})

    def _clean(self, value: object, policy_id: str | None = None) -> object:
        if isinstance(value, int | float):
            return value
        # Twice as much is searched, so that a secret on the edge is seen whole.
        return self.redact(str(value)[: 2 * _LONGEST_VALUE], policy_id)[:_LONGEST_VALUE]

    def _as_text(self, _: object, __: str, line: EventDict) -> str:
        level = line["@level"]
        label = f"[{level.upper()}]".ljust(7)
        if self.colour:
            label = f"\x1b[{_COLOURS.get(level, '0')}m{label}\x1b[0m"
        caller = f" {line['@caller']}:" if "@caller" in line else ""
        fields = " ".join(f"{k}={_quoted(v)}" for k, v in line.items() if not k.startswith("@"))
        text = f"{line['@module']}: {line['@message']}{': ' if fields else ''}{fields}"
        return f"{line['@timestamp'][:23]}Z {label}{caller} {printable(text)}"


def _quoted(value: object) -> str:
    if isinstance(value, str) and _BARE.fullmatch(value):
        return value
    # Messages quote names, and a line is easier to read without a backslash before each quote.
    if isinstance(value, str) and '"' in value and "`" not in value:
        return f"`{value}`"
    return json.dumps(value, ensure_ascii=False)


def _as_json(_: object, __: str, line: EventDict) -> str:
    return printable(json.dumps(line, ensure_ascii=False))
