"""Answers for the past: from this agent's log, the other agents', and Nomad's scaling events."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import cattrs
import trio
from attrs import define, evolve, field

from autoscaler.agent.peer_client import PeerClient
from autoscaler.api.history import from_files, from_nomad, merging
from autoscaler.api.history.views import History, Period, Report
from autoscaler.api.status import name_lookup
from autoscaler.api.status.board import Board
from autoscaler.decide.policy import Policy
from autoscaler.events.decision_log.entries import Entry, Led, Totals
from autoscaler.events.decision_log.keeper import Keeper
from autoscaler.events.decision_log.reader import KnownPolicy
from autoscaler.events.decision_log.recorder import Recorder
from autoscaler.events.decision_log.schema import Unusable
from autoscaler.nomad.target import NomadTarget
from autoscaler.sdk import PluginError, Target
from autoscaler.tasks.concurrency import for_each
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.tasks.limiter import Limiter
from autoscaler.tasks.threads import RunBlocking, ThreadPool
from autoscaler.tasks.time_slices import mapped

T = TypeVar("T")

_FLUSH_WITHIN = 0.5
# With those for the other agents and for Nomad, they fit in the 30 s that a command waits.
_HISTORY_DEADLINE = 3.0
_REPORT_DEADLINE = 12.0
_NOMAD_DEADLINE = 4.0
# Two of the ten connections that the policies read their statuses over.
_JOBS_AT_ONCE = 2
_EVERY_POLICY = 1_000_000


@define
class HistoryProvider:
    """Whatever cannot be read is named in the answer, and never fails it."""

    board: Board
    recorder: Recorder
    keeper: Keeper | None
    peers: PeerClient
    targets: Callable[[], Mapping[str, Target]]
    run_blocking: RunBlocking
    _readers: ThreadPool = field(init=False)
    _jobs: trio.Semaphore = field(factory=lambda: trio.Semaphore(_JOBS_AT_ONCE))

    def __attrs_post_init__(self) -> None:
        self._readers = ThreadPool(Limiter(2, "reads of the decision log"), self.run_blocking)

    async def history(self, period: Period) -> History:
        """Raise NoSuchPolicy, if no agent knows of it."""
        gaps: list[str] = []
        await self._flush(gaps)
        stored = await self._read(from_files.policies, _HISTORY_DEADLINE, gaps)
        replies = await self._of_the_others("/v1/history", period, gaps)
        theirs = [await _structured(each, History, Entry, gaps, "entries") for each in replies]
        try:
            ids = self._ids(period, stored or ())
        except name_lookup.NoSuchPolicy as error:
            if not theirs:
                raise name_lookup.NoSuchPolicy("; ".join([str(error), *gaps])) from None
            ids = []
        unwritten = self.keeper.unwritten() if self.keeper else list(self.recorder.entries)
        parts = [merging.selected(unwritten, ids, period), *theirs]
        read = partial(from_files.history, ids=ids, period=period)
        if stored is not None and (found := await self._read(read, _HISTORY_DEADLINE, gaps)):
            parts.append(found)
        gaps += self._unlogged((each for part in parts for each in part.led), period)
        # For a whole fleet that is a request for each job, so only if the logs have a gap.
        if not period.is_local and (ids is not None or gaps):
            parts.append(await self._from_nomad(ids, period, parts, gaps))
        merged = merging.history_of(parts, period)
        return evolve(merged, agent=self.board.agent(), gaps=tuple(dict.fromkeys(gaps)))

    async def report(self, period: Period) -> Report:
        gaps: list[str] = []
        period = merging.whole_hours(period)
        await self._flush(gaps)
        found = await self._read(partial(from_files.totals, period=period), _REPORT_DEADLINE, gaps)
        totals, led = found or ((), ())
        everything = evolve(period, limit=_EVERY_POLICY)
        for reply in await self._of_the_others("/v1/report", everything, gaps):
            theirs = await _structured(reply, Report, Totals, gaps, "policies", "sizes")
            totals, led = (*totals, *theirs.policies, *theirs.sizes), (*led, *theirs.led)
        gaps += self._unlogged(led, period)
        agent = self.board.agent()
        merge = partial(merging.report_of, totals, period, gaps, shadow=agent.role == "shadow")
        return evolve(await self.run_blocking(merge), agent=agent, led=tuple(led))

    def _unlogged(self, led: Iterable[Led], period: Period) -> Iterable[str]:
        """One log alone says nothing of that, and with no file it has been said."""
        is_told = self.keeper and not period.is_local
        return merging.unlogged(led, period, self.board.now()) if is_told else ()

    def _ids(self, period: Period, stored: Iterable[KnownPolicy]) -> list[str] | None:
        if not period.policy:
            return None
        known = {*stored, *(KnownPolicy(each.id, each.name) for each in self.board.listed())}
        return name_lookup.ids_named(period.policy, known)

    async def _flush(self, gaps: list[str]) -> None:
        if self.keeper is None:
            gaps.append(f"{self.recorder.agent} keeps no file, and knows only of its own run")
            return
        with trio.move_on_after(_FLUSH_WITHIN):
            await self.keeper.flush()
        if self.keeper.fault:
            gaps.append(f"{self.recorder.agent} cannot write {self.keeper.fault}")

    async def _read(self, read: Callable[[Any], T], seconds: float, gaps: list[str]) -> T | None:
        if self.keeper is None:
            return None
        path = self.keeper.writer.path
        found = await bounded(seconds, lambda: self._readers.run(partial(read, path)))
        if not isinstance(found, Failed):
            return found
        if not (isinstance(found.error, Unusable) and self.keeper.fault):
            gaps.append(f"{self.recorder.agent} cannot read {path}: {found.reason}")
        return None

    async def _of_the_others(self, path: str, period: Period, gaps: list[str]) -> list[Any]:
        """Standbys too, since each has the log of the times when it led."""
        if period.is_local:
            return []
        params = {"since": repr(period.since), "until": repr(period.until), "scope": "local"}
        params |= {"limit": str(period.limit)} | (
            {"policy": period.policy} if period.policy else {}
        )
        return await self.peers.ask_all(path, params, gaps, standbys=True)

    async def _from_nomad(
        self, ids: Sequence[str] | None, period: Period, parts: Sequence[History], gaps: list[str]
    ) -> History:
        states, targets = self.board.store.states, self.targets()
        policies = [states[key].policy for key in (states if ids is None else ids) if key in states]
        jobs = [(p, t) for p in policies if isinstance(t := targets.get(p.target), NomadTarget)]
        recorded = defaultdict(list)
        for entry in {each for part in parts for each in (*part.entries, *part.earlier)}:
            recorded[entry.name].append(entry)
        found: list[Entry] = []
        unread, why = len(jobs), "Nomad did not answer in time"

        async def read(job: tuple[Policy, NomadTarget]) -> None:
            nonlocal unread, why
            policy, target = job
            try:
                async with self._jobs:
                    events = await target.scaling_events(policy.target_config)
            except PluginError as error:
                why = str(error)
            else:
                found.extend(from_nomad.unrecorded(policy, events, recorded[policy.name]))
                unread -= 1

        with trio.move_on_after(_NOMAD_DEADLINE):
            await for_each(jobs, _JOBS_AT_ONCE, read)
        if unread:
            gaps.append(
                f"the scaling events of {unread} of {len(jobs)} groups were not read: {why}"
            )
        return merging.selected(sorted(found, key=lambda entry: entry.time), ids, period)


async def _structured(content: Any, kind: type[T], row: type, gaps: list[str], *keys: str) -> T:
    """Another agent's reply, whose long lists are read in parts. Its gaps join ours."""
    with contextlib.suppress(cattrs.BaseValidationError, KeyError, TypeError, ValueError):
        read = partial(cattrs.structure, cl=row)
        # An earlier release's has only the first.
        lists = {
            key: tuple(await mapped(content[key], read))
            for key in keys
            if key in content or key == keys[0]
        }
        gaps += map(str, content["gaps"])
        rest = cattrs.structure(
            content | dict.fromkeys((*keys, "gaps"), ()) | {"agent": None}, kind
        )
        return evolve(rest, **lists)  # type: ignore[misc]
    gaps.append("another agent's reply could not be understood")
    return cattrs.structure({"since": 0, "until": 0}, kind)
