"""Looks policies up in what the agent already holds. It asks nothing of Nomad."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import attrs
import cattrs
import trio
from attrs import define, evolve, field, fields_dict

from autoscaler.api.status import alerts, check_views, policy_status, size_views, views
from autoscaler.api.status.policy_status import ShownState
from autoscaler.api.status.views import SEVERITIES, AgentView, Detail, One, Page, Search, Summary
from autoscaler.config.catalog import ListedPolicy
from autoscaler.decide.decision import Hold
from autoscaler.decide.history import cooldown_end
from autoscaler.decide.pause import Pin
from autoscaler.events.decision_log.recent import RecentPasts
from autoscaler.events.wording import steps_of, wanted_but
from autoscaler.horizontal.state import CountState
from autoscaler.nodes.summaries import GroupSummary
from autoscaler.runtime.leases import Leases
from autoscaler.runtime.pauses import pause_key
from autoscaler.runtime.state import PolicyState, PolicyStore
from autoscaler.text.duration import span

T = TypeVar("T")
# However many people look, judging takes only a few hundredths of a core.
_ROWS_A_SECOND = 2000
_ROWS_AT_A_TIME = 250


class _Row(NamedTuple):
    rank: int
    name: str
    id: str
    verdict: ShownState
    listed: ListedPolicy
    state: PolicyState | None
    order: str = ""
    """Whether it is paused or pinned, which its state may not say."""

    @property
    def labels(self) -> tuple[str, ...]:
        target = self.state.target if self.state else ""
        return self.name, target, self.verdict.state, self.order


@define(kw_only=True)
class Board:
    """Builds the views of policies that routes and commands show."""

    store: PolicyStore
    recent: RecentPasts
    leases: Leases
    listed: Callable[[], Iterable[ListedPolicy]]
    find: Callable[[str], ListedPolicy | None]
    agent: Callable[[], AgentView]
    now: Callable[[], float]
    why_it_stands_by: Callable[[], str]
    _rows: list[_Row] = field(factory=list)
    _fresh_until: float = -math.inf
    _sorting: trio.Lock = field(factory=trio.Lock)

    async def page(self, search: Search) -> Page:
        rows = await self._sorted()
        counts = Counter(row.verdict.severity for row in rows)
        named = [row for row in rows if search.finds(row.id, *row.labels)] if search.text else rows
        found = [row for row in named if search.admits(*row.verdict[:2], row.listed.origin)]
        if search.by_name:
            found.sort(key=lambda row: (row.name, row.id))
        end = search.offset + search.limit
        summaries = []
        for number, row in enumerate(found[search.offset : end], 1):
            # It may have changed or gone since it was sorted.
            if listed := self.find(row.id):
                summaries.append(Summary(**self._summary(self._row(listed))))
            if number % _ROWS_AT_A_TIME == 0:
                await trio.lowlevel.checkpoint()
        return Page(
            agent=self.agent(),
            severities=views.Tally(**{name: counts[name] for name in SEVERITIES}),
            matched=len(found),
            next_offset=end if end < len(found) else None,
            policies=tuple(summaries),
            hidden=len(named) - len(found),
        )

    def one(self, policy_id: str) -> One | None:
        listed = self.find(policy_id)
        return One(agent=self.agent(), policy=self.detail(listed)) if listed else None

    def detail(self, listed: ListedPolicy) -> Detail:
        row = self._row(listed)
        warnings = (f"{p.place}: {p.message}" for p in listed.problems if not p.is_error)
        detail = Detail(**self._summary(row), warnings=tuple(warnings))
        if (state := row.state) is None:
            return detail
        policy, active, group = state.policy, row.verdict.state != "standby", state.of(GroupSummary)
        past = self.recent.of(policy.id, state.target)
        decision = state.of(CountState).evaluations.latest if active else None
        outcome = row.verdict.reason if row.verdict.state in ("blocked", "scale-failed") else ""
        told = decision and steps_of(decision, outcome=outcome, cooldown=detail.cooldown_left)
        # A plan can be a minute old, and so from before a drain began.
        leaving = {each.node_id for each in group.drains}
        plan = group.plan and evolve(
            group.plan, nodes=[n for n in group.plan.nodes if n.node_id not in leaving]
        )
        desired, running, wanted, *metrics = map(_rounded, past.columns())
        compared = past.compared or Counter()
        shadow = views.Comparison(**{key: compared[key] for key in fields_dict(views.Comparison)})
        return evolve(
            detail,
            interval=policy.interval,
            checks=tuple(check_views.checks_of(policy, decision)),
            steps=tuple(told or ()),
            troubles=tuple(self._conditions(state)) if active else (),
            drains=tuple(_as(views.DrainView, each) for each in group.drains if active),
            node_plan=_as(views.NodePlan, plan) if active and plan else None,
            history=tuple(_as(views.Happening, each) for each in past.entries()),
            samples=views.Samples(
                # Down, or the first action would seem to come before the first sample.
                times=tuple(math.floor(time * 10) / 10 for time in past.times()),
                desired=desired,
                running=running,
                wanted=wanted,
                metrics=tuple(
                    views.Metric(check=name, values=values)
                    for name, values in zip(past.checks, metrics, strict=True)
                ),
            ),
            shadow=shadow if self.agent().role == "shadow" and not detail.size else None,
        )

    def shown(self, listed: ListedPolicy) -> ShownState:
        return self._row(listed).verdict

    def answers_for(self, policy_id: str) -> bool:
        """Whether this is the one agent that reports on it. Shard 0 has those that do not run."""
        state = self.store.states.get(policy_id)
        return self.leases.holds(state.shard if state else 0)

    def alerts(self, listed: ListedPolicy) -> Iterator[alerts.Alert]:
        if not self.answers_for(listed.id):
            return
        state = self.store.states.get(listed.id)
        if listed.problems or not state:
            refusal = self.store.refused.get(listed.id)
            yield from alerts.of_its_text(listed, refusal, runs=state is not None)
        if state and state.term:
            order = self.store.pauses.stored(state.policy)
            yield from alerts.of_its_running(state, order, self.now())

    async def _sorted(self) -> list[_Row]:
        """Shared for a moment, so that many readers cost no more than one."""
        async with self._sorting:
            if trio.current_time() >= self._fresh_until:
                rows = []
                for number, listed in enumerate(list(self.listed()), 1):
                    rows.append(self._row(listed))
                    if number % _ROWS_AT_A_TIME == 0:
                        await trio.lowlevel.checkpoint()
                self._rows = sorted(rows, key=lambda row: row[:3])
                # A few policies cost nothing to look at again.
                if len(rows) > _ROWS_AT_A_TIME:
                    self._fresh_until = trio.current_time() + max(len(rows) / _ROWS_A_SECOND, 1)
            return self._rows

    def _row(self, listed: ListedPolicy) -> _Row:
        order = ""
        if state := self.store.states.get(listed.id):
            now, pauses = self.now(), self.store.pauses
            standby = "" if self.leases.holds(state.shard) else self.why_it_stands_by()
            past = self.recent.of(listed.id, state.target)
            verdict = policy_status.of_one_that_runs(
                listed, state, past, pauses, standby=standby, now=now
            )
            if (stored := pauses.stored(state.policy)) and stored.is_active(now):
                order = "pinned" if isinstance(stored, Pin) else "paused"
        else:
            refusal = self.store.refused.get(listed.id)
            verdict = policy_status.of_one_that_does_not_run(listed, refusal)
        rank = SEVERITIES.index(verdict.severity)
        return _Row(rank, listed.name.casefold(), listed.id, verdict, listed, state, order)

    def _summary(self, row: _Row) -> dict[str, Any]:
        listed, state, now = row.listed, row.state, self.now()
        values: dict[str, Any] = {
            **row.verdict._asdict(),
            "id": listed.id,
            "name": listed.name,
            "source": listed.origin,
            "pause_key": None if listed.is_a_file else pause_key(listed.origin, listed.name),
            "errors": tuple(f"{p.place}: {p.message}" for p in listed.problems if p.is_error),
        }
        if state is None:
            return values
        policy, pause = state.policy, self.store.pauses.of(state.policy, now)
        in_force, order = (
            self.store.pauses.applied_to(policy, now),
            self.store.pauses.stored(policy),
        )
        values["target"] = state.target
        if size := size_views.size_of(state, runs_here=row.verdict.state != "standby"):
            values["size"] = size
        else:
            values |= {"min": in_force.min, "max": in_force.max}
            values |= {"own_min": policy.min, "own_max": policy.max}
        if isinstance(order, Pin) and now < order.until:
            values["pin"] = _as(views.Pinned, order)
        values |= {"dry_run": policy.dry_run, "pause": pause and _as(views.Paused, pause)}
        if row.verdict.state == "standby":
            return values
        values["stalled"] = state.is_stalled(now)
        own = state.of(CountState)
        if latest := own.evaluations.latest:
            wanted = None if size or latest.hold is Hold.FAILED_CHECK else latest.wanted
            values |= {"evaluated_at": latest.time, "wanted": wanted}
        if latest and (status := own.evaluations.status):
            left = cooldown_end(policy, own.history, status) - now
            # The history also knows of a write since then.
            desired = status.desired if own.history.desired is None else own.history.desired
            if not size:
                values |= {"desired": desired, "running": status.running}
            values["cooldown_left"] = round(max(left, 0), 1)
            # The decision's own words are as old as it is.
            if row.verdict.state == "cooldown" and left > 0:
                waits = f"the cooldown has {span(left)} left"
                values["reason"] = wanted_but(policy, latest.shaped, waits)
        return values

    def _conditions(self, state: PolicyState) -> Iterator[views.Trouble]:
        for each in policy_status.conditions_of(state):
            since = self.now() - (trio.current_time() - each.since)
            yield views.Trouble(message=each.title, cause=each.cause, since=since)


def _rounded(values: Iterable[float | None]) -> tuple[float | None, ...]:
    """The decision log keeps about seven digits."""
    return tuple(
        each if each is None or each.is_integer() else float(f"{each:.6g}") for each in values
    )


def _as(view: type[T], value: Any) -> T:
    """The public form of one of our own values."""
    return cattrs.structure(attrs.asdict(value), view)
