from collections.abc import Sequence

from attrs import frozen

from autoscaler.decide import settings
from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.kit import Kit
from autoscaler.plugins.exec.run import Script
from autoscaler.plugins.exec.settings import parse
from autoscaler.sdk import Config, PluginError, Point, Query, Series
from autoscaler.sources.values import MOST_POINTS, about
from autoscaler.tasks import time_slices
from autoscaler.text.truncation import cut


@frozen
class ScriptSource:
    """A metric source that runs a program for each query."""

    script: Script

    async def query(self, query: Query) -> Sequence[Series]:
        # Not as an argument, where a job's author could make it an option.
        output = await self.script.read(
            about=about(query),
            AUTOSCALER_QUERY=query.text,
            AUTOSCALER_QUERY_START=f"{query.start:.0f}",
            AUTOSCALER_QUERY_END=f"{query.end:.0f}",
        )
        if max(output.count("\n"), output.count("\r")) > MOST_POINTS:
            raise PluginError(f"{self.script.command} printed more than {MOST_POINTS:,} lines")
        is_one_number = len(output.split(maxsplit=1)) == 1

        def point(numbered: tuple[int, str]) -> Point | None:
            number, line = numbered
            try:
                words = line.split(maxsplit=2)
                return _point([str(query.end)] * is_one_number + words) if words else None
            except (BadSetting, ValueError):
                expected = 'one number, or lines of "TIME VALUE"'
                found = f"line {number} is {cut(' '.join(cut(line, 200).split()), 80)!r}"
                raise PluginError(f"{self.script.command} must print {expected}; {found}") from None

        lines = output.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        points = await time_slices.mapped(list(enumerate(lines, 1)), point)
        return [Series(points=tuple(filter(None, points)))]


def connect(config: Config, kit: Kit) -> ScriptSource:
    return ScriptSource(Script.find(parse("apm", config), kit))


def _point(words: Sequence[str]) -> Point:
    time, value = words
    # Whether such a point fails the check depends on whether the strategy uses it.
    is_finite = value.lower().lstrip("+-") not in ("nan", "inf", "infinity")
    return Point(_number(time), _number(value) if is_finite else float(value))


def _number(word: str) -> float:
    return settings.number({"word": word}, "word") or 0.0
