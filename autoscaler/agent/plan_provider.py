"""Answers for the plan: from what this agent's node groups last found, and the other agents'."""

from collections.abc import Iterator

import cattrs
from attrs import evolve, frozen

from autoscaler.agent.peer_client import PeerClient
from autoscaler.api.plan import merging
from autoscaler.api.plan.lines import Findings, line_of
from autoscaler.api.plan.views import GroupLine, Plan, PlanRequest
from autoscaler.api.status.board import Board
from autoscaler.events.redaction import Redact
from autoscaler.horizontal.state import CountState
from autoscaler.nodes import budget
from autoscaler.nodes.left_out import left_out_of
from autoscaler.nodes.machines import machines_of
from autoscaler.nodes.state import NodeGroupsState
from autoscaler.nodes.summaries import GroupSummary
from autoscaler.runtime.state import PolicyState


@frozen
class PlanProvider:
    """It asks nothing of Nomad or a cloud. An agent that cannot be asked is named in the answer."""

    board: Board
    groups: NodeGroupsState
    peers: PeerClient
    redact: Redact

    async def plan(self, request: PlanRequest) -> Plan:
        agent, gaps, theirs = self.board.agent(), list[str](), list[GroupLine]()
        if not (request.is_local or (agent.shards, agent.role) == (1, "leader")):
            params = {"scope": "local", "nodes": "all" if request.every_node else "summary"}
            for content in await self.peers.ask_all("/v1/plan", params, gaps, standbys=False):
                try:
                    theirs += cattrs.structure(content["groups"], list[GroupLine])
                    gaps += map(str, content["gaps"])
                except (cattrs.BaseValidationError, KeyError, TypeError):
                    gaps.append("another agent's reply could not be understood")
        own = self.own(request)
        merged = merging.plan_of([*own.groups, *theirs], [*own.gaps, *gaps])
        return evolve(merged, agent=self.board.agent())

    def own(self, request: PlanRequest) -> Plan:
        lines = []
        for state in self.board.store.states.values():
            if state.target in self.groups.groups and (listed := self.board.find(state.policy.id)):
                policy, found = self.board.detail(listed), self._findings(state)
                lines.append(line_of(policy, found, every_node=request.every_node))
        return merging.plan_of(lines, self._invalid())

    def _findings(self, state: PolicyState) -> Findings:
        policy, evaluations = state.policy, state.of(CountState).evaluations
        runs_here = self.board.answers_for(policy.id)
        summary = state.of(GroupSummary).plan if runs_here else None
        return Findings(
            in_plan=policy.id in self.groups.buyers if runs_here else None,
            planned=summary.group if summary else None,
            machines=machines_of(self.groups, policy, state.target),
            unusable=evaluations.status.unusable if evaluations.status else 0,
            choice=evaluations.latest.choice if evaluations.latest else "",
            freeze=budget.freeze(self.groups.budgets, self.board.now()),
            left_out=left_out_of(self.groups, policy.id) if summary else {},
        )

    def _invalid(self) -> Iterator[str]:
        """Which target such a policy has is not known."""
        for listed in self.board.listed():
            if listed.origin == "file" and listed.id not in self.board.store.states:
                shown = self.board.shown(listed)
                if shown.state == "invalid":
                    # A gap has no ID of its own, by which the reply would know these secrets.
                    reason = self.redact(shown.reason, listed.id)
                    yield f"{listed.name} is invalid, and left out: {reason}"
