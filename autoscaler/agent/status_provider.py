"""The agent as the status routes see it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from attrs import define

from autoscaler import __version__
from autoscaler.agent.history_provider import HistoryProvider
from autoscaler.agent.peer_client import PeerClient
from autoscaler.agent.plan_provider import PlanProvider
from autoscaler.agent.state import AgentState
from autoscaler.api.history.views import History, Period, Report
from autoscaler.api.plan.views import Plan, PlanRequest
from autoscaler.api.status.board import Board
from autoscaler.api.status.views import Agents, AgentView, One, Page, PeerView, Search
from autoscaler.config.agent import AgentConfig
from autoscaler.config.catalog import ListedPolicy
from autoscaler.events.redaction import Redactor
from autoscaler.runtime.leases import Leases
from autoscaler.sdk import PluginError, Target

_STILL_SO_AFTER = 120.0


@define
class StatusProvider:
    """Answers the status routes from the agent's state."""

    config: Callable[[], AgentConfig]
    state: AgentState
    targets: Callable[[], Mapping[str, Target]] = dict
    _parts: HistoryProvider | None = None

    @property
    def redact(self) -> Redactor:
        return self.state.redact

    def now(self) -> float:
        return self.state.host.now()

    @property
    def api_token(self) -> str:
        return self.config().http.api_token.strip()

    @property
    def board(self) -> Board:
        return self._past.board

    @property
    def plans(self) -> PlanProvider:
        groups = self.state.plugins.groups_state
        return PlanProvider(self.board, groups, self._past.peers, self.redact)

    @property
    def _past(self) -> HistoryProvider:
        # A request can come before the agent runs, when there is nothing to show yet.
        return self._parts or self._assemble(Leases(1, self.now))

    def open(self, leases: Leases) -> None:
        self._parts = self._assemble(leases)

    async def page(self, search: Search) -> Page:
        return await self.board.page(search)

    async def one(self, policy_id: str) -> One | None:
        return self.board.one(policy_id)

    async def history(self, period: Period) -> History:
        return await self._past.history(period)

    async def report(self, period: Period) -> Report:
        return await self._past.report(period)

    async def plan(self, request: PlanRequest) -> Plan:
        return await self.plans.plan(request)

    async def agents(self) -> Agents:
        others, gaps = await self._past.peers.others()
        return Agents(agent=self.view(), others=tuple(map(PeerView.of, others)), gaps=tuple(gaps))

    async def relay(self, agent: str, path: str, params: Mapping[str, str]) -> tuple[int, Any]:
        others, _ = await self._past.peers.others()
        if (peer := next((each for each in others if each.id == agent), None)) is None:
            raise PluginError("no agent with this ID holds a lock now")
        return await self._past.peers.get(peer, path, params)

    def _assemble(self, leases: Leases) -> HistoryProvider:
        state, leadership = self.state, self.state.health.leadership
        board = Board(
            store=state.store,
            recent=state.recent,
            leases=leases,
            listed=self._listed,
            find=self._find,
            agent=self.view,
            now=self.now,
            why_it_stands_by=leadership.why_it_stands_by
            if leadership
            else lambda: "it is starting",
        )
        blocking = state.host.run_blocking
        peers = PeerClient(leadership, state.plugins.pools, lambda: self.api_token, blocking)
        return HistoryProvider(board, state.recorder, state.keeper, peers, self.targets, blocking)

    def _listed(self) -> Iterator[ListedPolicy]:
        yield from self.state.policy_files.listed()
        # At a new address, they wait until that Nomad has confirmed them.
        if self.state.nomad_policies.cluster:
            yield from self.state.nomad_policies.listed()
        yield from self.state.task_policies.catalog.listed()

    def _find(self, policy_id: str) -> ListedPolicy | None:
        files, nomad = self.state.policy_files, self.state.nomad_policies
        found = files.find(policy_id) or self.state.task_policies.catalog.find(policy_id)
        return found or (nomad.find(policy_id) if nomad.cluster else None)

    def view(self) -> AgentView:
        config, store, ready = self.config(), self.state.store, self.state.health.readiness()
        conditions = [f"{t.message}: {t.cause}" for t in store.conditions.standing(_STILL_SO_AFTER)]
        problems = list(ready.problems)
        if refused := self.state.health.refused_reload:
            problems.append(f"the last reload was refused: {refused}")
        health, leadership = self.state.health, self.state.health.leadership
        stands_by = leadership if ready.role == "standby" else None
        return AgentView(
            version=__version__,
            time=self.now(),
            role="shadow" if config.shadow else ready.role,
            problems=(*problems, *ready.warnings, *conditions),
            pausing=store.pauses.readable,
            pause_namespace=config.policy.pause_namespace,
            pause_path=config.policy.pause_path,
            name=self.state.recorder.agent,
            has_policies=health.started and all(store.readable.values()),
            shards=leadership.leases.shards if leadership else None,
            standby_reason=stands_by.why_it_stands_by() if stands_by else None,
            leader=PeerView.of(stands_by.leader) if stands_by and stands_by.leader else None,
        )
