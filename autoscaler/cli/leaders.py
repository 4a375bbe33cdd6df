"""From any agent to those that decide, through the first one's relay."""

from collections.abc import Sequence

from attrs import evolve, frozen

from autoscaler.api.status.views import AgentView, PeerView
from autoscaler.cli.api_client import ApiClient
from autoscaler.sdk import PluginError


@frozen
class Leaders:
    """The agents that hold a lock and answer. Without high availability, the one that was asked."""

    asked: AgentView
    found: Sequence[tuple[AgentView, ApiClient]]
    unreachable: Sequence[PeerView] = ()
    problems: Sequence[str] = ()
    """Why there may be more."""


async def leaders_of(asked: ApiClient) -> Leaders:
    view = await asked.view()
    if view.shards is None or (view.shards, view.role) == (1, "leader"):
        return Leaders(view, [(view, asked)])
    others: Sequence[PeerView] = [view.leader] if view.leader else []
    found, unreachable, problems = [(view, asked)] * (view.role == "leader"), [], []
    if view.shards > 1:
        listed = await asked.agents()
        others, problems = listed.others, list(listed.gaps)
    for other in others:
        try:
            theirs = await (client := evolve(asked, other=other.id)).view()
        except PluginError as error:
            unreachable.append(other)
            problems.append(str(error))
            continue
        if theirs.role == "leader":
            found.append((theirs, client))
    return Leaders(view, found, unreachable, problems)
