"""`autoscaler explain`."""

import json
from collections.abc import Sequence
from typing import Any

import click

from autoscaler.api.status import terminal_text
from autoscaler.api.status.encoding import as_json
from autoscaler.api.status.views import Detail
from autoscaler.cli import api_client, config_flags, variable_flags
from autoscaler.cli.options import JSON_FLAG, with_flags, words
from autoscaler.cli.terminal import print_lines, width, write_error
from autoscaler.events.redaction import Redactor
from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError

_FLAGS = config_flags.key_flags("nomad-", "policy-d", "policy-pause-", "plugin-dir", "log-level")


@with_flags(
    config_flags.CONFIG_FLAG,
    JSON_FLAG,
    *variable_flags.FLAGS,
    *_FLAGS,
    words("subjects", "POLICY|FILE"),
)
def command(subjects: Sequence[str], config: Sequence[str], **flags: Any) -> int:
    """Evaluate a policy once against the live systems, and show each step from the metrics to the
    final count. It needs no running agent, and writes nothing. FILE is a policy file or a jobspec,
    deployed or not. Exits 1 if the policy is invalid or a step failed.
    """
    if len(subjects) != 1:
        raise click.UsageError("name one policy, or one file")
    given = variable_flags.read(flags)

    async def main(_: Pools) -> int:
        # Imported here so that -help and mistakes are answered at once.
        from cattrs import structure

        from autoscaler.agent.host import Host
        from autoscaler.agent.loading import Inputs
        from autoscaler.cli.oneshot.explanation import explain

        inputs, redact = Inputs(paths=config, flags=config_flags.flag_layer(flags)), Redactor()
        try:
            found = await explain(subjects[0], given, inputs, Host(write_log=write_error), redact)
        except PluginError as error:
            raise PluginError(redact(str(error))) from None
        masked = as_json(tuple(found), redact)
        if flags["json"]:
            print_lines([json.dumps({"policies": masked})])
        for number, each in enumerate([] if flags["json"] else structure(masked, list[Detail])):
            print_lines([""] * bool(number) + [*terminal_text.explanation(each, width())])
        return int(any(each.severity == "error" for each in found))

    return api_client.run(main)
