"""The agent as the status routes see it."""

from collections.abc import Callable, Iterator

from attrs import define

from autoscaler import __version__
from autoscaler.agent.generation import Catalogs
from autoscaler.agent.health import Health
from autoscaler.api.status.board import Board
from autoscaler.api.status.views import AgentView, One, Page, Search
from autoscaler.config.agent import AgentConfig
from autoscaler.config.catalog import ListedPolicy
from autoscaler.events.redaction import Redactor
from autoscaler.runtime.leases import Leases

_STILL_SO_AFTER = 120.0


@define
class StatusProvider:
    config: Callable[[], AgentConfig]
    health: Health
    catalogs: Catalogs
    redact: Redactor
    now: Callable[[], float]
    refused_reload: str = ""
    _board: Board | None = None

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
        store = self.health.store
        return Board(
            store=store,
            leases=leases,
            listed=self._listed,
            find=self._find,
            agent=self._agent,
            now=self.now,
        )

    def _listed(self) -> Iterator[ListedPolicy]:
        yield from self.catalogs.files.listed()
        # At a new address, they wait until that Nomad has confirmed them.
        if self.catalogs.nomad.cluster:
            yield from self.catalogs.nomad.listed()

    def _find(self, policy_id: str) -> ListedPolicy | None:
        files, nomad = self.catalogs.files, self.catalogs.nomad
        return files.find(policy_id) or (nomad.find(policy_id) if nomad.cluster else None)

    def _agent(self) -> AgentView:
        config, store, ready = self.config(), self.health.store, self.health.readiness()
        conditions = [f"{t.message}: {t.cause}" for t in store.conditions.standing(_STILL_SO_AFTER)]
        problems = list(ready.problems)
        if self.refused_reload:
            problems.append(f"the last reload was refused: {self.refused_reload}")
        return AgentView(
            version=__version__,
            time=self.now(),
            role="shadow" if config.shadow else ready.role,
            problems=(*problems, *ready.warnings, *conditions),
            pausing=store.pauses.readable,
            pause_namespace=config.policy.pause_namespace,
            pause_path=config.policy.pause_path,
        )
