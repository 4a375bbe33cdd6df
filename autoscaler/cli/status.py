"""`autoscaler status`."""

import json
from collections.abc import Sequence
from typing import Any

import attrs
import click

from autoscaler.api.status import terminal_text
from autoscaler.api.status.views import SEVERITIES
from autoscaler.cli import api_client
from autoscaler.cli.api_client import AGENT_FLAGS, ApiClient, summaries
from autoscaler.cli.config_flags import CONFIG_FLAG, read_config
from autoscaler.cli.options import JSON_FLAG, Flag, with_flags, words
from autoscaler.cli.terminal import print_lines, width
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
    """
    filters = {name: ",".join(flags[name]) for name in ("state", "severity") if flags[name]}
    if len(names) > 1 or (names and filters):
        raise click.UsageError("name one policy, or filter the list")

    async def main(pools: Pools) -> int:
        agent = ApiClient.of(flags, read_config(flags["config"], {}).http, pools)
        if names:
            one, sent = await agent.one((await agent.find(names[0])).id)
            lines = terminal_text.in_depth(one.agent, one.policy, width())
        else:
            view, policies = await agent.policies(**filters)
            policies.sort(key=lambda each: (*SEVERITIES, each["severity"]).index(each["severity"]))
            sent = {"agent": attrs.asdict(view), "policies": policies}
            lines = terminal_text.table(view, summaries(policies), width(), filtered=bool(filters))
        print_lines([json.dumps(sent)] if flags["json"] else lines)
        return 0

    return api_client.run(main)
