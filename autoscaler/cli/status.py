"""`autoscaler status`."""

import json
from collections.abc import Sequence

import attrs
import click

from autoscaler.api.status import terminal_text
from autoscaler.api.status.views import SEVERITIES
from autoscaler.cli import api_client
from autoscaler.cli.api_client import AGENT_FLAGS, ApiClient
from autoscaler.cli.config_flags import CONFIG_FLAG, read_config
from autoscaler.cli.options import Command, Flag, last_flag
from autoscaler.net.connection_pools import Pools


def _run(names: Sequence[str], **flags: Sequence[str]) -> int:
    as_json = last_flag("json", flags["json"])
    filters = {name: ",".join(flags[name]) for name in ("state", "severity") if flags[name]}
    if len(names) > 1 or (names and filters):
        raise click.UsageError("name one policy, or filter the list")

    async def main(pools: Pools) -> int:
        agent = ApiClient.of(flags, read_config(flags["config"], {}).http, pools)
        if names:
            one, sent = await agent.one((await agent.find(names[0])).id)
            lines = terminal_text.in_depth(one.agent, one.policy, api_client.width())
        else:
            view, policies = await agent.policies(**filters)
            policies.sort(key=lambda each: (*SEVERITIES, each["severity"]).index(each["severity"]))
            sent = {"agent": attrs.asdict(view), "policies": policies}
            lines = terminal_text.table(
                view, api_client.summaries(policies), api_client.width(), filtered=bool(filters)
            )
        api_client.print_lines([json.dumps(sent)] if as_json else lines)
        return 0

    return api_client.run(main)


command = Command(
    "status",
    callback=_run,
    help=(
        "Ask a running agent what each policy is doing and why, worst first. With a POLICY, show "
        "that one in depth. A policy is named by its name, its job, or the start of either or of "
        "its ID."
    ),
    params=[
        *AGENT_FLAGS,
        CONFIG_FLAG,
        Flag("state", metavar="STATE,...", help="List only these, such as cooldown,veto."),
        Flag("severity", metavar="LEVEL,...", help="List only error, warning, ok or off."),
        Flag("json", switch=True, help="Print JSON."),
        click.Argument(["names"], nargs=-1, metavar="[POLICY]"),
    ],
)
