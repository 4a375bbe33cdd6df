"""Tells what a file is for from what it holds, since all kinds share two suffixes."""

import re
from pathlib import Path

import attrs

from autoscaler.config import files, jobspec
from autoscaler.config.agent import AgentConfig
from autoscaler.config.document import Body, Item
from autoscaler.config.problems import suggest

VARIABLES = "file of variables"
NOMADS_OWN = ("ACL policy", VARIABLES)
"""They are Nomad's to judge, and often lie beside the agent's files."""

_POLICY_KEYS = ("scaling", "check", "min", "max", "enabled")
_NAMED_FOR_VARIABLES = re.compile(r"(^|[._-])(var|vars|variables)([._-]|$)", re.IGNORECASE)


def kind_of(document: Body) -> str:
    if not document.items:
        return "file"
    if _sets_variables(document):
        return VARIABLES
    if document.get("service") or document.get("pool"):
        return "scenario"
    if all(
        item.key in ("namespace", "node") and item.labels is not None for item in document.items
    ):
        return "ACL policy"
    if jobspec.is_jobspec(document):
        return "jobspec"
    # The second test catches a policy file whose `scaling` is misspelt.
    if any(document.get(key) for key in _POLICY_KEYS) or any(
        item.labels and isinstance(item.value, Body) and item.value.get("policy")
        for item in document.items
    ):
        return "policy file"
    return "agent config"


def _sets_variables(document: Body) -> bool:
    """False when in doubt, since a config that was taken for one would pass unchecked."""
    source = document.place.source
    # What a pipe brings may be an error message, and a gate must not pass on that.
    if source == files.STDIN or any(item.labels is not None for item in document.items):
        return False
    nested = [item.key for item in document.items if _holds_objects(item)]
    settings = [each.name for each in attrs.fields(AgentConfig)]
    if {"scaling", "job", "Job", "TaskGroups", "service", "pool", *settings} & set(nested):
        return False
    if _NAMED_FOR_VARIABLES.search(Path(source).name):
        return True
    if nested and files.is_json(source):
        return False  # In JSON an object may be a block.
    like_settings = [item.key for item in document.items if suggest(item.key, settings)]
    # A variable may well be called log_level, but no agent's config has a min or a max.
    return not like_settings or any(map(document.get, ("min", "max")))


def _holds_objects(item: Item) -> bool:
    values = item.value if isinstance(item.value, tuple) else (item.value,)
    return any(isinstance(each, Body) for each in values)
