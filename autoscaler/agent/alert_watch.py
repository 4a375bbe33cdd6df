"""Fires an alert once its cause has stood for long enough, and resolves it when that ends."""

import trio
from attrs import define, field

from autoscaler.api.status.alerts import Alert
from autoscaler.api.status.board import Board
from autoscaler.config.agent import ALERTS
from autoscaler.config.catalog import ListedPolicy
from autoscaler.runtime.events import AlertFired, AlertResolved, Subject, emit

_LOOK_EVERY = 5.0
# A large fleet is looked at less often, so that this stays a small share of the agent's CPU.
_POLICIES_A_SECOND = 100
_SLOWEST = 30.0
_AT_A_TIME = 250


@define
class _Standing:
    subject: Subject
    fires_at: float
    message: str | None = None
    """That with which it has fired, if it has."""


@define
class AlertWatch:
    """It runs apart from the policies, so it also notices one that has stopped ticking."""

    _standing: dict[tuple[str, str], _Standing] = field(factory=dict)
    """By policy ID and alert. It outlives reloads, so that none fires twice."""

    async def run(self, board: Board, has_webhooks: bool) -> None:
        """With no webhook only the decision log hears of them, which is in no hurry."""
        while True:
            pace = len(board.store.states) / _POLICIES_A_SECOND if has_webhooks else _SLOWEST
            await trio.sleep(min(max(pace, _LOOK_EVERY), _SLOWEST))
            ended = set(self._standing)
            for number, listed in enumerate(list(board.listed()), 1):
                for alert in board.alerts(listed):
                    ended.discard((listed.id, alert.name))
                    self._note(board, listed, alert)
                if number % _AT_A_TIME == 0:
                    await trio.lowlevel.checkpoint()
            for policy_id, name in sorted(ended):
                self._end(board, policy_id, name)

    def _end(self, board: Board, policy_id: str, name: str) -> None:
        gone = self._standing.pop((policy_id, name))
        # One that another agent has taken over has not recovered.
        if gone.message and board.answers_for(policy_id):
            others = (self._standing.get((policy_id, each)) for each in ALERTS)
            is_last = not any(each and each.message for each in others)
            emit(
                AlertResolved(
                    subject=gone.subject, alert=name, message=gone.message, is_last=is_last
                )
            )

    def _note(self, board: Board, listed: ListedPolicy, alert: Alert) -> None:
        now, state = trio.current_time(), board.store.states.get(listed.id)
        subject = Subject(
            listed.id, listed.name, listed.origin, bool(state and state.policy.dry_run)
        )
        key = listed.id, alert.name
        standing = self._standing.setdefault(key, _Standing(subject, now + alert.wait))
        if now >= standing.fires_at and standing.message != alert.message:
            standing.message = message = alert.message
            emit(AlertFired(subject=subject, alert=alert.name, message=message, cause=alert.cause))
