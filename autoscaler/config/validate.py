"""Checks files offline, by the rules that the agent applies."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from attrs import define, evolve, field

from autoscaler.config import connections, files, jobspec, layers, origins, policy_files
from autoscaler.config.agent_lint import lint_agent, reasons_not_to_start
from autoscaler.config.document import Body
from autoscaler.config.file_kinds import NOMADS_OWN, VARIABLES, kind_of
from autoscaler.config.layers import Layer
from autoscaler.config.policy import PolicyDraft, group_key, parse_policy
from autoscaler.config.problems import Place, Problems, UnreadableFile
from autoscaler.config.rules import Rules
from autoscaler.config.variables import JobspecVariables
from autoscaler.decide.policy import Policy
from autoscaler.drivers.descriptors import Drivers
from autoscaler.net.tls import Tls, TlsError


@define
class ValidationReport:
    kinds: dict[str, str] = field(factory=dict)
    """By path: "agent config", "policy file", "jobspec" or "scenario"."""
    skipped: dict[str, str] = field(factory=dict)
    """By path, the kinds of those that are not the agent's to judge."""
    policies: list[Policy] = field(factory=list)
    """Those that would run."""
    problems: Problems = field(factory=Problems)


def validate(
    paths: Sequence[str],
    built_in: Drivers,
    check_scenario: Callable[[Body, Problems], None] | None = None,
    variables: JobspecVariables | None = None,
    *,
    parses_queries: bool = True,
) -> ValidationReport:
    """Agent configs are merged in order, and policies are checked against the result.

    The path "-" is standard input.
    """
    report, variables = ValidationReport(), variables or JobspecVariables()
    layer: Layer = {}
    drafts: list[PolicyDraft] = []
    var_files = {
        Path(each.place.source).resolve() for each in variables.assignments if not each.is_text
    }
    for name in dict.fromkeys(name for given in paths for name in _walk(given, report.problems)):
        path = files.STDIN if name == "-" else name
        try:
            if name == "-":
                document = files.read_standard_input(variables)
            else:
                document = files.read_document(path, variables)
            kind = VARIABLES if Path(path).resolve() in var_files else kind_of(document)
            if kind in NOMADS_OWN:
                report.skipped[path] = kind
                continue
            report.kinds[path] = kind
            is_read = name == "-" or path.endswith(files.SUFFIXES)
            if not document.items:
                report.problems.warn(Place(path), "the file is empty")
            elif kind not in ("jobspec", "scenario") and not is_read:
                report.problems.warn(Place(path), "the agent reads only *.hcl and *.json files")
            if kind == "scenario":
                if check_scenario:
                    check_scenario(document, report.problems)
            elif kind == "jobspec":
                drafts += jobspec.drafts_in(document, report.problems)
            elif kind == "policy file":
                found = policy_files.policies_in(document)
                report.problems.add(*found.problems)
                drafts += found.drafts
            else:
                layer = layers.merge(layer, layers.from_document(document, report.problems))
        except UnreadableFile as error:
            report.kinds[path] = "file"
            report.problems.add(error.problem)

    if not report.problems.errors:  # A jobspec that cannot be read declares nothing.
        report.problems.add(*variables.undeclared())
    rules = Rules(built_in)
    if "agent config" in report.kinds.values():
        rules = _check_agent(layers.build(layer), built_in, report.problems)
    _check_policies(drafts, evolve(rules, parses_queries=parses_queries), report)
    return report


def _walk(path: str, problems: Problems) -> Iterator[str]:
    def unlistable(error: OSError) -> None:
        problems.error(Place(error.filename), f"cannot list it: {error.strerror}")

    # Unlike Path.is_dir, this never raises.
    if path == "-" or not os.path.isdir(path):  # noqa: PTH112
        yield path
        return
    found = False
    for directory, children, names in os.walk(path, onerror=unlistable):
        children[:] = sorted(child for child in children if not child.startswith("."))
        for name in sorted(names):
            if name.lower().endswith((*files.SUFFIXES, ".nomad")) and not name.startswith(".#"):
                found = True
                yield str(Path(directory, name))
    if not found:
        problems.warn(Place(path), "there are no .hcl, .json or .nomad files here")


def _check_agent(merged: layers.MergedConfig, built_in: Drivers, problems: Problems) -> Rules:
    rules = Rules.of(
        merged.config, built_in, origins.find(merged, built_in, problems, offline=True)
    )
    lint_agent(merged, rules, problems)
    for problem in reasons_not_to_start(merged):
        problems.warn(problem.place, problem.message)
    certificates: dict[tuple[str, ...], Tls] = {("nomad",): merged.config.nomad.tls}
    for kind in ("apm", "target"):
        for name, plugin in merged.config.plugins(kind).items():
            if rules.driver(kind, name):
                certificates[kind, name, "config"] = connections.own_certificates(plugin.config)
    for path, tls in certificates.items():
        try:
            if tls.names_files():
                tls.load()
        except TlsError as error:
            # Only a warning, since the files may exist where the agent runs.
            problems.warn(merged.place(*path, error.key), f"{' '.join(path[:2])}: {error}")
    return rules


def _target_key(policy: Policy, rules: Rules) -> tuple[str, ...]:
    driver, config = rules.driver("target", policy.target), policy.target_config
    if cloud := rules.built_in.clouds.get(driver):
        return tuple(config.get(key, "") for key in cloud.group_keys)
    return group_key(config) if driver == "nomad-target" else ()


def _check_policies(drafts: Sequence[PolicyDraft], rules: Rules, report: ValidationReport) -> None:
    by_target: dict[tuple[str, ...], PolicyDraft] = {}
    for draft in drafts:
        parsed = parse_policy(draft, rules)
        report.problems.add(*parsed.problems)
        gap = draft.unknown
        if gap and not any(gap.message.partition(": ")[2] in p.message for p in parsed.problems):
            report.problems.warn(gap.place, f"the policy is not wholly checked: {gap.message}")
        if (policy := parsed.policy) is None:
            continue
        report.policies.append(policy)
        if (key := _target_key(policy, rules)) and not policy.dry_run:
            first = by_target.setdefault((policy.target, *key), draft)
            # Two jobspecs of one job are versions of it, not rivals.
            if first.id != draft.id:
                message = f"the policy at {first.body.place} has the same target; they may fight"
                report.problems.warn(draft.body.place, message)
