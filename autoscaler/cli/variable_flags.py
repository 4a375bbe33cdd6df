"""`-var` and `-var-file`, for the commands that read jobspecs."""

import os
from collections.abc import Mapping, Sequence

import click

from autoscaler.cli.options import Flag
from autoscaler.config import files
from autoscaler.config.problems import UnreadableFile
from autoscaler.config.variables import JobspecVariables

FLAGS = [
    Flag("var", "NAME=VALUE", "Set a jobspec's variable. It may be repeated.", None),
    Flag("var-file", "FILE", "Set variables from a file. It may be repeated.", None),
]


def read(flags: Mapping[str, Sequence[str]]) -> JobspecVariables:
    pairs = [each.partition("=") for each in flags["var"]]
    if not all(name and equals for name, equals, _ in pairs):
        raise click.UsageError("-var takes NAME=VALUE")
    try:
        documents = map(files.read_document, flags["var_file"])
        return JobspecVariables.of(os.environ, documents, ((name, text) for name, _, text in pairs))
    except UnreadableFile as error:
        raise click.UsageError(f"{error.problem.place}: {error.problem.message}") from None
