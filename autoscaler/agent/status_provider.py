"""The agent as the status routes see it."""

from collections.abc import Callable, Iterator

from attrs import define

from autoscaler import __version__
from autoscaler.agent.state import AgentState
from autoscaler.api.status.board import Board
from autoscaler.api.status.views import AgentView, One, Page, Search
from autoscaler.config.agent import AgentConfig
from autoscaler.config.catalog import ListedPolicy
from autoscaler.events.redaction import Redactor
from autoscaler.runtime.leases import Leases

_STILL_SO_AFTER = 120.0


@define
class StatusProvider:
    """Answers the status routes from the agent's state."""

    config: Callable[[], AgentConfig]
    state: AgentState
    _board: Board | None = None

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
        # A request can come before the agent runs, when there is nothing to show yet.
        return self._board or self._new_board(Leases(1, self.now))

    def open(self, leases: Leases) -> None:
        self._board = self._new_board(leases)

    async def page(self, search: Search) -> Page:
        return await self.board.page(search)

    async def one(self, policy_id: str) -> One | None:
        return self.board.one(policy_id)

    def _new_board(self, leases: Leases) -> Board:
        return Board(
            store=self.state.store,
            decision_logs=self.state.decision_logs,
            leases=leases,
            listed=self._listed,
            find=self._find,
            agent=self._agent,
            now=self.now,
        )

    def _listed(self) -> Iterator[ListedPolicy]:
        yield from self.state.policy_files.listed()
        # At a new address, they wait until that Nomad has confirmed them.
        if self.state.nomad_policies.cluster:
            yield from self.state.nomad_policies.listed()

    def _find(self, policy_id: str) -> ListedPolicy | None:
        files, nomad = self.state.policy_files, self.state.nomad_policies
        return files.find(policy_id) or (nomad.find(policy_id) if nomad.cluster else None)

    def _agent(self) -> AgentView:
        config, store, ready = self.config(), self.state.store, self.state.health.readiness()
        conditions = [f"{t.message}: {t.cause}" for t in store.conditions.standing(_STILL_SO_AFTER)]
        problems = list(ready.problems)
        if refused := self.state.health.refused_reload:
            problems.append(f"the last reload was refused: {refused}")
        return AgentView(
            version=__version__,
            time=self.now(),
            role="shadow" if config.shadow else ready.role,
            problems=(*problems, *ready.warnings, *conditions),
            pausing=store.pauses.readable,
            pause_namespace=config.policy.pause_namespace,
            pause_path=config.policy.pause_path,
        )
