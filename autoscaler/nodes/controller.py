"""The controller for node groups. It runs beside the count's, so a drain holds up no tick."""

from collections.abc import Mapping

import trio
from attrs import frozen

from autoscaler.nodes.reconcile_context import ReconcileRequest
from autoscaler.nodes.target import NodeGroupTarget
from autoscaler.runtime.controller import PolicyRun
from autoscaler.tasks import bugs

_EVERY = 5.0


@frozen
class NodeGroupController:
    """Takes the next step of each drain, for the policies whose target is a node group."""

    targets: Mapping[str, NodeGroupTarget]

    async def control(self, run: PolicyRun, nursery: trio.Nursery, /) -> None:
        if run.policy.target in self.targets:
            nursery.start_soon(bugs.keep_running, self._reconcile_forever, run, name="drains")

    async def rehearse(self, run: PolicyRun, /) -> None:
        """One pass. For a dry run, it only reads."""
        if target := self.targets.get(run.policy.target):
            await target.reconcile(ReconcileRequest(run, run.state.wanted))

    async def _reconcile_forever(self, run: PolicyRun) -> None:
        while True:
            await self.rehearse(run)
            await trio.sleep(min(run.policy.interval, _EVERY))
