"""Keeps a jobspec's policy in its own namespace, unless the agent's config grants it more.

The agent's token and cloud credentials reach further than a job's author may. A policy file is the
operator's own, so none of this applies to one.
"""

import json
from collections.abc import Sequence

from attrs import frozen

from autoscaler.config.agent import ANY, Grant
from autoscaler.config.nomad_query import GroupQuery, query_if_valid
from autoscaler.config.reader import Reader
from autoscaler.config.rules import Rules
from autoscaler.decide.policy import Check
from autoscaler.sdk import Config

_LONGEST_NAME = 128  # Of a namespace, in Nomad.
_OF_JOBS = ("nomad-target", "app-sizing-nomad")


@frozen
class Tenant:
    """The author of one jobspec. Each method reports what that author may not do."""

    owner: Config
    """The Namespace and Job that hold the policy."""
    rules: Rules
    namespace_is_known: bool = True

    def check_target(self, block: Reader, name: str, config: Config) -> None:
        if not (driver := self.rules.configured_driver("target", name)) and self.rules.plugins:
            return  # That there is no such target is an error already, and no grant would help.
        # Only of the built-in driver is it known what a call reaches.
        built_in = self.rules.driver("target", name) in _OF_JOBS
        at_home = built_in and ("target", name) not in self.rules.elsewhere
        namespace = config.get("Namespace") or "default"
        if self.rules.policy.source.nomad.own_job_only:
            own = (self._namespace, self.owner.get("Job"))
            if not (at_home and (namespace, config.get("Job")) == own):
                block.error("", "own_job_only is set, and this aims at something else than its job")
            return
        if not at_home:
            why = "may reach another Nomad" if built_in else "is not the built-in nomad-target"
            self._need(block, "", f"use target {_quoted(name)}, which {why}", "targets", name)
        if driver in _OF_JOBS:
            self._need_namespace(block, "Namespace", "scale", namespace)

    def check_query(self, block: Reader, check: Check, target: Config) -> None:
        if not check.query or self.rules.driver("apm", check.source) != "nomad-apm":
            return
        if ("apm", check.source) in self.rules.elsewhere:
            deed = f"use apm {_quoted(check.source)}, which may reach another Nomad"
            self._need(block, "source", deed, "sources", check.source)
        if (asked := query_if_valid(check.query, target)) is None:
            return  # The source parses it the same way, and reads nothing.
        if isinstance(asked, GroupQuery):
            self._need_namespace(block, "query", "read", asked.namespace)
        elif not any(grant.read_nodes for grant in self._grants):
            deed = "make a node query, which reads every namespace"
            self._refuse(block, "query", deed, "read_nodes = true")

    @property
    def _namespace(self) -> str:
        return self.owner.get("Namespace") or "default"

    @property
    def _grants(self) -> Sequence[Grant]:
        """The namespace's own, then the one for all."""
        blocks = self.rules.policy.source.nomad.namespace
        return [blocks.get(label, Grant()) for label in (self._namespace, ANY)]

    def _need_namespace(self, block: Reader, key: str, verb: str, namespace: str) -> None:
        if ANY in namespace:
            block.error(key, f"{key} must name one namespace, not {_quoted(namespace)}")
        elif namespace != self._namespace:
            deed = f"{verb} jobs in namespace {_quoted(namespace)}"
            self._need(block, key, deed, f"{verb}_namespaces", namespace)

    def _need(self, block: Reader, key: str, deed: str, right: str, name: str) -> None:
        own, of_all = (getattr(grant, right) for grant in self._grants)
        if {name, ANY}.isdisjoint((*own, *of_all)):
            # The whole list, since a later one replaces an earlier one.
            self._refuse(block, key, deed, f"{right} = [{', '.join(map(_quoted, (*own, name)))}]")

    def _refuse(self, block: Reader, key: str, deed: str, setting: str) -> None:
        namespace = f"namespace {_quoted(self._namespace)}"
        if not self.namespace_is_known:
            block.warn(key, f"unless the job's namespace has the right, it may not {deed}")
            return
        # Without the agent's config, nothing says that it lacks the grant.
        report = block.warn if self.rules.plugins is None else block.error
        report(
            key,
            f"a job in {namespace} may not {deed}, unless the agent's config has "
            f'{namespace} {{ {setting} }} in policy > source "nomad"',
        )


def _quoted(name: str) -> str:
    return json.dumps(name[:_LONGEST_NAME], ensure_ascii=False)
