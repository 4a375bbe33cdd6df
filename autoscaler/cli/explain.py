"""`autoscaler explain`."""

import json
from collections.abc import Sequence

import click

from autoscaler.api.status import terminal_text
from autoscaler.api.status.encoding import as_json
from autoscaler.api.status.views import Detail
from autoscaler.cli import api_client, config_flags, variable_flags
from autoscaler.cli.options import Command, Flag, last_flag
from autoscaler.cli.terminal import write_error
from autoscaler.events.redaction import Redactor
from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError

_FLAGS = config_flags.key_flags("nomad-", "policy-d", "policy-pause-", "plugin-dir", "log-level")


def _run(subjects: Sequence[str], config: Sequence[str], **flags: Sequence[str]) -> int:
    wants_json = last_flag("json", flags.pop("json"))
    if len(subjects) != 1:
        raise click.UsageError("name one policy, or one file")
    given = variable_flags.read({key: flags.pop(key) for key in variable_flags.KEYS})

    async def main(_: Pools) -> int:
        # Imported here so that -help and mistakes are answered at once.
        import cattrs

        from autoscaler.agent.host import Host
        from autoscaler.agent.loading import Inputs
        from autoscaler.cli.oneshot.explanation import explain

        inputs, redact = Inputs(paths=config, flags=config_flags.flag_layer(flags)), Redactor()
        try:
            found = await explain(subjects[0], given, inputs, Host(write_log=write_error), redact)
        except PluginError as error:
            raise PluginError(redact(str(error))) from None
        masked = as_json(tuple(found), redact)
        if wants_json:
            api_client.print_lines([json.dumps({"policies": masked})])
        for number, each in enumerate(() if wants_json else cattrs.structure(masked, list[Detail])):
            api_client.print_lines(
                [*([""] if number else []), *terminal_text.explanation(each, api_client.width())]
            )
        return int(any(each.severity == "error" for each in found))

    return api_client.run(main)


command = Command(
    "explain",
    callback=_run,
    help=(
        "Evaluate a policy once against the live systems, and show each step from the metrics to "
        "the final count. It needs no running agent, and writes nothing. FILE is a policy file or "
        "a jobspec, deployed or not. Exits 1 if the policy is invalid or a step failed."
    ),
    params=[
        config_flags.CONFIG_FLAG,
        Flag("json", switch=True, help="Print JSON."),
        *variable_flags.FLAGS,
        *_FLAGS,
        click.Argument(["subjects"], nargs=-1, metavar="POLICY|FILE"),
    ],
)
