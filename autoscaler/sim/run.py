"""One run of a scenario."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import trio
from attrs import frozen

from autoscaler.runtime.events import Subscriber
from autoscaler.sim.calls import Scaling, Watcher
from autoscaler.sim.checkers import CHECKERS
from autoscaler.sim.clock import run_seeded
from autoscaler.sim.cluster_score import ClusterScore, ClusterScorer
from autoscaler.sim.expectations import ExpectationChecks, Verdict
from autoscaler.sim.knowledge import Knowledge
from autoscaler.sim.operator import Operator
from autoscaler.sim.recorder import RecordedMoment, Recorder
from autoscaler.sim.scenario.model import Scenario
from autoscaler.sim.score import Score
from autoscaler.sim.size_score import SizeRecord, SizeRecorder
from autoscaler.sim.timeline import Timeline, TimelineEntry
from autoscaler.sim.world import World

Progress = Callable[[float, World], None]


@frozen(kw_only=True)
class Outcome:
    """A finished run: its scores, charts, verdicts and violations."""

    scenario: Scenario
    seed: int
    scores: Mapping[str, Score]
    cluster: ClusterScore | None
    """None without pools."""
    charts: Mapping[str, Sequence[RecordedMoment]]
    sizes: Mapping[str, SizeRecord]
    verdicts: Sequence[Verdict]
    violations: Sequence[TimelineEntry]

    @property
    def passed(self) -> bool:
        return not self.violations and not any(verdict.failures for verdict in self.verdicts)


@frozen
class _CountActions(Watcher):
    recorders: Mapping[str, Recorder]

    def scaled(self, scaling: Scaling) -> None:
        self.recorders[scaling.service].score.actions += 1


def simulate(
    scenario: Scenario,
    seed: int,
    emit: Callable[[TimelineEntry], None] = lambda entry: None,
    progress: Progress = lambda time, world: None,
    *,
    scored: bool = True,
    subscribers: Sequence[Subscriber] = (),
) -> Outcome:
    """`emit` gets the timeline as it happens, and `progress` is called on each sweep.

    A run that is not `scored` is only for its verdicts and violations. It is quicker, since its
    scores and charts are incomplete and its timeline has no log lines.
    """
    timeline = Timeline(emit, with_logs=scored)
    return run_seeded(lambda: _run(World(scenario, seed, subscribers), timeline, progress), seed)


async def _run(world: World, timeline: Timeline, progress: Progress) -> Outcome:
    scenario, seed, scored = world.scenario, world.seed, timeline.with_logs
    knowledge = Knowledge(world)
    checks = ExpectationChecks(scenario.expectations, world.siblings)
    recorders = {
        name: Recorder(
            service, scenario.duration, checks.of(name), scored=scored and service.spec.has_load
        )
        for name, service in world.services.items()
    }
    checkers = [checker(world, knowledge, timeline.violation) for checker in CHECKERS]
    scorer = ClusterScorer()
    sizes = SizeRecorder(world.sizes.uses.values(), scenario.duration, checks)
    world.watchers.replace([timeline, _CountActions(recorders), scorer, sizes, checks, *checkers])
    world.before_counts_change = lambda each: recorders[each.spec.name].advance(trio.current_time())
    world.populate()
    for fault in scenario.faults:
        world.timers.at(fault.at, partial(timeline.fault, fault, ends=False))
        if fault.until <= scenario.duration:
            world.timers.at(fault.until, partial(timeline.fault, fault, ends=True))
    operator = Operator(knowledge, timeline)

    stride = 30 if scenario.faults or scenario.events else 180
    async with trio.open_nursery() as everything:
        everything.start_soon(world.timers.run)
        async with trio.open_nursery() as events:
            events.start_soon(operator.run, events, everything)
            while (now := trio.current_time()) < scenario.duration:
                # Closely while a run is young, and then in strides that keep a long one quick.
                await trio.sleep_until(min(now + (5 if now < 3600 else stride), scenario.duration))
                if world.bug:
                    raise world.bug
                knowledge.catch_up()
                for checker in checkers:
                    checker.sweep()
                if scored or trio.current_time() >= scenario.duration:
                    for recorder in recorders.values():
                        recorder.advance(trio.current_time())
                progress(trio.current_time(), world)
            events.cancel_scope.cancel()
        cluster = scorer.score(world.cluster) if world.cluster else None
        sizes.finish()
        # What happens as the agent stops is judged, but is no part of the story.
        world.watchers.replace(checkers)
        await operator.finish()
        everything.cancel_scope.cancel()
    loaded = {name: each for name, each in recorders.items() if scenario.services[name].has_load}
    return Outcome(
        scenario=scenario,
        seed=seed,
        scores={name: recorder.score for name, recorder in loaded.items()},
        cluster=cluster,
        charts={name: recorder.chart for name, recorder in loaded.items()},
        sizes=sizes.records,
        verdicts=[check.verdict() for check in checks.all],
        violations=timeline.violations,
    )
