"""`autoscaler status`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import click

from autoscaler.api.status import name_lookup, terminal_text
from autoscaler.api.status.views import SEVERITIES, STATES, AgentView, One
from autoscaler.cli import api_client
from autoscaler.cli.api_client import AGENT_FLAGS, ApiClient, summaries
from autoscaler.cli.config_flags import CONFIG_FLAG, read_config
from autoscaler.cli.options import JSON_FLAG, Flag, with_flags, words
from autoscaler.cli.terminal import print_lines, width, write_error
from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError


@with_flags(
    *AGENT_FLAGS,
    CONFIG_FLAG,
    Flag("state", "STATE,...", "List only these, such as cooldown,veto.", None),
    Flag("severity", "LEVEL,...", "List only error, warning, ok or off.", None),
    JSON_FLAG,
    words("names", "[POLICY]"),
)
def command(names: Sequence[str], **flags: Any) -> int:
    """Ask a running agent what each policy is doing and why, worst first. With a POLICY, show that
    one in depth. A policy is named by its name, its job, or the start of either or of its ID.
    With high availability, any agent answers for all.
    """
    filters = {name: ",".join(flags[name]) for name in ("state", "severity") if flags[name]}
    if len(names) > 1 or (names and filters):
        raise click.UsageError("name one policy, or filter the list")

    for name, known in (("state", STATES), ("severity", SEVERITIES)):
        for wrong in (e for e in filters.get(name, "").split(",") if e and e not in known):
            raise click.UsageError(f"-{name} takes {', '.join(known)}, and not {wrong[:40]!r}")

    async def main(pools: Pools) -> int:
        agent = ApiClient.of(flags, read_config(flags["config"], {}).http, pools)
        view, askable = await _agents_that_decide(agent)
        if names:
            one, sent = await _in_depth(askable, names[0])
            lines = terminal_text.in_depth(one.agent, one.policy, width())
        else:
            policies = [each for _, each in (await _gather(askable, filters)).values()]
            policies.sort(key=lambda each: (each["name"].casefold(), each["id"]))
            policies.sort(key=lambda each: (*SEVERITIES, each["severity"]).index(each["severity"]))
            sent = {"agent": attrs.asdict(view), "policies": policies}
            lines = terminal_text.table(view, summaries(policies), width(), filtered=bool(filters))
        print_lines([json.dumps(sent)] if flags["json"] else lines)
        return 0

    return api_client.run(main)


async def _agents_that_decide(asked: ApiClient) -> tuple[AgentView, list[ApiClient]]:
    """The view to head the output with, and those who hold a lock, or else the one asked."""
    view = await asked.view()
    if view.shards is None or (view.shards, view.role) == (1, "leader"):
        return view, [asked]
    listed, leaders = await asked.agents(), [(view, asked)] * (view.role == "leader")
    problems = list(listed.gaps if view.shards > 1 else ())
    others = listed.others if view.shards > 1 else filter(None, [view.leader])
    for other in others:
        try:
            theirs = await (client := attrs.evolve(asked, other=other.id)).view()
        except PluginError as error:
            problems.append(str(error))
            continue
        if theirs.role == "leader":
            leaders.append((theirs, client))
            if view.shards == 1:
                write_error(f"{view.name} is a standby, so this is from the leader, {other}.")
    for each, _ in leaders[1:]:
        problems += (f"{each.name}: {problem}" for problem in each.problems)
    head = leaders[0][0] if leaders else view
    head = attrs.evolve(head, problems=(*head.problems, *problems))
    return head, [client for _, client in leaders] or [asked]


async def _in_depth(agents: Sequence[ApiClient], text: str) -> tuple[One, Any]:
    async def among(**filters: str) -> tuple[One, Any]:
        found = await _gather(agents, filters)
        chosen = name_lookup.find(text, summaries(each for _, each in found.values()))
        return await found[chosen.id][0].one(chosen.id)

    try:
        return await among(q=text)
    except name_lookup.NoSuchPolicy:
        # All of them, for a suggestion.
        return await among()


async def _gather(
    agents: Sequence[ApiClient], filters: Mapping[str, str]
) -> dict[str, tuple[ApiClient, Any]]:
    """By ID, each policy as the agent that runs it has it, and that agent."""
    # With several, a filter would find `standby` in all but the one that runs the policy.
    later = {} if len(agents) == 1 else {k: v for k, v in filters.items() if k != "q"}
    found: dict[str, tuple[ApiClient, Any]] = {}
    for agent in agents:
        for each in (await agent.policies(**{k: filters[k] for k in filters.keys() - later}))[1]:
            if each["state"] != "standby" or each["id"] not in found:
                found[each["id"]] = agent, each
    return {
        key: (agent, each)
        for key, (agent, each) in found.items()
        if all(each[name] in wanted.split(",") for name, wanted in later.items())
    }
