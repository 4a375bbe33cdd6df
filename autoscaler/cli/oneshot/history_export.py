"""Reads a query's history from one of the agent's sources, with no agent running."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import trio
from attrs import frozen

from autoscaler.agent.host import Host
from autoscaler.agent.loading import Inputs
from autoscaler.cli.oneshot.loading import load_once
from autoscaler.cli.oneshot.resampling import StepMeans, stamp
from autoscaler.config.problems import suggest
from autoscaler.drivers.descriptors import SourceDriver
from autoscaler.events.redaction import Redactor
from autoscaler.sdk import PluginError, Point, Query, Series, Source
from autoscaler.tasks.backoff import Backoff
from autoscaler.tasks.deadline import Failed, bounded

_STEPS_AT_ONCE = 720
# For sources that choose their own step. A Prometheus plugin binary asks for a point a second and
# may have 11,000, and Datadog's points get coarser with the range.
_SECONDS_AT_ONCE = 3 * 3600
_RETRIES = 8
_TO_START = 60.0


@frozen
class HistoryRequest:
    """What `trace` is asked to fetch."""

    source: str | None
    """None for the only one that has a history."""
    query: str
    span: float
    step: int
    deadline: float
    """For each slice."""


async def trace(
    request: HistoryRequest,
    inputs: Inputs,
    host: Host,
    redact: Redactor,
    progress: Callable[[float], None],
) -> StepMeans:
    """Raise PluginError unless there is a trace to save. `progress` gets the share that is done."""
    async with load_once(inputs, host, redact) as (loaded, state), trio.open_nursery() as nursery:
        drivers = {name: loaded.rules.source(name) for name in loaded.plugins.sources}
        name = _choose(request.source, drivers)
        keepers = {key: each for key, each in loaded.keepers.items() if key == ("apm", name)}
        state.plugins.binaries.switch_to(keepers, nursery, state.metrics, host.chance)
        for keeper in keepers.values():
            if isinstance(started := await bounded(_TO_START, keeper.process), Failed):
                raise PluginError(f'source "{name}" cannot start: {started.reason}')
        source = loaded.plugins.sources[name]
        end = int(host.now() // request.step) * request.step
        samples = StepMeans(
            end - int(request.span // request.step) * request.step, end, request.step
        )
        slices, only_now = _slices(samples, drivers[name]), True
        for done, (first, last) in enumerate(slices, 1):
            query = Query(text=request.query, start=first, end=last, step=request.step)
            # Once a slice has been answered the query is sound, and a failure is likely to pass.
            retries = _RETRIES if done > 1 else 0
            found = await _ask(source, query, request.deadline, retries, Backoff(host.chance))
            points = _of_one_series(found, name, query, samples)
            only_now &= len(points) == 1 and points[0].time > last - 1
            # Both ends may be answered, and a point must not count twice.
            samples.add(each for each in points if first <= each.time < last)
            progress(done / len(slices))
        nursery.cancel_scope.cancel()
    if only_now:
        raise PluginError(f'source "{name}" has no history: it answers any range with one point')
    if samples.rows < 2:
        raise PluginError(
            f"the query has data for {samples.rows} of the steps from {stamp(samples.start)} to "
            f"{stamp(samples.end)}, and a trace needs two"
        )
    return samples


def _choose(name: str | None, drivers: Mapping[str, SourceDriver | None]) -> str:
    usable = sorted(each for each, driver in drivers.items() if not driver or driver.has_history)
    listed = ", ".join(f'"{each}"' for each in usable)
    others = f"give -source one of {listed}" if usable else "give a -config with one that has"
    if name is None and len(usable) == 1:
        return usable[0]
    if name is None:
        raise PluginError(others if usable else f"no source has a history; {others}")
    if name not in drivers:
        hint = suggest(name, drivers) or (f"; {others}" if usable else "")
        raise PluginError(f'the agent\'s config has no apm "{name}"{hint}')
    if (driver := drivers[name]) and not driver.has_history:
        raise PluginError(
            f'source "{name}" has no history: {driver.name} tells only the present; {others}'
        )
    return name


def _slices(samples: StepMeans, driver: SourceDriver | None) -> list[tuple[int, int]]:
    length = _STEPS_AT_ONCE * samples.step if driver and driver.honours_step else _SECONDS_AT_ONCE
    if driver and driver.query_sets_range:
        # Its queries state their own range, so every slice would get the same answer.
        length = samples.end - samples.start
    starts = range(samples.start, samples.end, length)
    return [(each, min(each + length, samples.end)) for each in starts]


async def _ask(
    source: Source, query: Query, deadline: float, retries: int, backoff: Backoff
) -> Sequence[Series] | Failed:
    call = partial(bounded, deadline, lambda: source.query(query))
    # One that timed out may still be running, and another would add to the source's load.
    while isinstance(found := await call(), Failed) and found.error and retries:
        retries -= 1
        await backoff.wait()
    return found


def _of_one_series(
    found: Sequence[Series] | Failed, name: str, query: Query, samples: StepMeans
) -> Sequence[Point]:
    where = f'source "{name}", from {stamp(query.start)} to {stamp(query.end)}'
    if isinstance(found, Failed):
        hint = "; -timeout allows longer" if found.error is None else ""
        raise PluginError(f"{where}: {found.reason}{hint}")
    series = [each for each in found if each.points]
    if len(series) > 1:
        raise PluginError(f"{where}: the query gives {len(series)} series; aggregate them into one")
    samples.partial += [f"{where}: {each.missing}" for each in found if each.missing]
    return series[0].points if series else ()
