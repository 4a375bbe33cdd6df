"""`autoscaler status`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import click

from autoscaler.api.status import name_lookup, terminal_text
from autoscaler.api.status.views import SEVERITIES, STATES, AgentView
from autoscaler.cli import api_client
from autoscaler.cli.api_client import AGENT_FLAGS, ApiClient, summaries
from autoscaler.cli.config_flags import CONFIG_FLAG, read_config
from autoscaler.cli.leaders import Leaders, leaders_of
from autoscaler.cli.options import JSON_FLAG, Flag, with_flags, words
from autoscaler.cli.terminal import print_lines, width, write_error
from autoscaler.net.connection_pools import Pools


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
    A job's name also lists its tasks' sizes. With high availability, any agent answers for all.
    """
    filters = {name: ",".join(flags[name]) for name in ("state", "severity") if flags[name]}
    if len(names) > 1 or (names and filters):
        raise click.UsageError("name one policy, or filter the list")

    for name, known in (("state", STATES), ("severity", SEVERITIES)):
        for wrong in (e for e in filters.get(name, "").split(",") if e and e not in known):
            raise click.UsageError(f"-{name} takes {', '.join(known)}, and not {wrong[:40]!r}")

    async def main(pools: Pools) -> int:
        agent = ApiClient.of(flags, read_config(flags["config"], {}).http, pools)
        leaders = await leaders_of(agent)
        view, askable = _heading(leaders), [client for _, client in leaders.found] or [agent]
        if leaders.found and (leader := leaders.asked.leader):
            write_error(f"{leaders.asked.name} is a standby, so this is from the leader, {leader}.")
        lines: Iterable[str]
        if names:
            lines, sent = await _named(askable, names[0], view, as_json=bool(flags["json"]))
        else:
            policies = [each for _, each in (await _gather(askable, filters)).values()]
            policies.sort(key=lambda each: (each["name"].casefold(), each["id"]))
            policies.sort(key=lambda each: (*SEVERITIES, each["severity"]).index(each["severity"]))
            sent = {"agent": attrs.asdict(view), "policies": policies}
            lines = terminal_text.table(view, summaries(policies), width(), filtered=bool(filters))
        print_lines([json.dumps(sent)] if flags["json"] else lines)
        return 0

    return api_client.run(main)


def _heading(leaders: Leaders) -> AgentView:
    """One agent's view, with the problems of all."""
    first, *others = [view for view, _ in leaders.found] or [leaders.asked]
    theirs = (f"{each.name}: {problem}" for each in others for problem in each.problems)
    return attrs.evolve(first, problems=(*first.problems, *theirs, *leaders.problems))


async def _named(
    agents: Sequence[ApiClient], text: str, view: AgentView, *, as_json: bool
) -> tuple[Iterable[str], Any]:
    """One policy in depth, and then the sizes of the tasks that the name covers."""

    async def among(**filters: str) -> tuple[Iterable[str], Any]:
        found = await _gather(agents, filters)
        known = summaries(each for _, each in found.values())
        tasks = name_lookup.tasks_in(text, known)
        fitting = name_lookup.all_that_fit(text, known)
        if len(fitting) > 1 and fitting == tasks and not as_json:
            return terminal_text.table(view, tasks, width()), None
        chosen = name_lookup.only(text, fitting)
        one, sent = await found[chosen.id][0].one(chosen.id)
        agent = attrs.evolve(one.agent, problems=view.problems)
        lines = [*terminal_text.in_depth(agent, one.policy, width())]
        if others := [each for each in tasks if each.size and each.id != chosen.id]:
            lines += ["", *terminal_text.sizes(others, width())]
        return lines, sent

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
