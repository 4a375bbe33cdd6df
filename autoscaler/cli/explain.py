"""`autoscaler explain`."""

import json
from collections.abc import Sequence

import click

from autoscaler.cli import remote, settings, variables
from autoscaler.cli.options import Flag, last_flag
from autoscaler.cli.terminal import write_error
from autoscaler.net.pools import Pools
from autoscaler.sdk import PluginError
from autoscaler.status import text
from autoscaler.status.encoding import as_json
from autoscaler.status.views import Detail
from autoscaler.telemetry.secrets import Redactor

_FLAGS = settings.key_flags("nomad-", "policy-d", "policy-pause-", "plugin-dir", "log-level")


def _run(subjects: Sequence[str], config: Sequence[str], **flags: Sequence[str]) -> int:
    wants_json = last_flag("json", flags.pop("json"))
    if len(subjects) != 1:
        raise click.UsageError("name one policy, or one file")
    given = variables.read({key: flags.pop(key) for key in variables.KEYS})

    async def main(_: Pools) -> int:
        # Imported here so that -help and mistakes are answered at once.
        import cattrs

        from autoscaler.agent.explaining import explain
        from autoscaler.agent.host import Host
        from autoscaler.agent.loading import Inputs

        inputs, redact = Inputs(paths=config, flags=settings.flag_layer(flags)), Redactor()
        try:
            found = await explain(subjects[0], given, inputs, Host(write_log=write_error), redact)
        except PluginError as error:
            raise PluginError(redact(str(error))) from None
        masked = as_json(tuple(found), redact)
        if wants_json:
            remote.print_lines([json.dumps({"policies": masked})])
        for number, each in enumerate(() if wants_json else cattrs.structure(masked, list[Detail])):
            remote.print_lines([*([""] if number else []), *text.explanation(each, remote.width())])
        return int(any(each.severity == "error" for each in found))

    return remote.run(main)


command = click.Command(
    "explain",
    callback=_run,
    help=(
        "Evaluate a policy once against the live systems, and show each step from the metrics to "
        "the final count. It needs no running agent, and writes nothing. FILE is a policy file or "
        "a jobspec, deployed or not. Exits 1 if the policy is invalid or a step failed."
    ),
    add_help_option=False,
    options_metavar="[flags]",
    params=[
        settings.CONFIG_FLAG,
        Flag("json", switch=True, help="Print JSON."),
        *variables.FLAGS,
        *_FLAGS,
        click.Argument(["subjects"], nargs=-1, metavar="POLICY|FILE"),
    ],
)
