"""Reads the config, policies and jobspecs that a scenario, or one of its events, supplies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from attrs import Factory, evolve, frozen

from autoscaler.config import files, jobspec, layers
from autoscaler.config.agent import AgentConfig, HighAvailability, Plugin
from autoscaler.config.document import Body
from autoscaler.config.layers import Layer
from autoscaler.config.node_groups import NODE_STATE_KEYS
from autoscaler.config.policy import PolicyDraft, parse_policy
from autoscaler.config.policy_files import policies_in
from autoscaler.config.problems import Place, Problems, UnreadableFile
from autoscaler.config.reader import Reader
from autoscaler.config.rules import Rules
from autoscaler.config.variables import JobspecVariables
from autoscaler.decide.policy import SIZING_TYPES, Policy
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sim.nomad.jobs import Json
from autoscaler.sim.scenario.jobs import jobs_in
from autoscaler.sim.scenario.model import Setup, group_named_in
from autoscaler.sources.common_keys import BATCH_KEY

CONFIG_KEYS = ("config", "agent")
POLICY_KEYS = ("policies", "scaling")
JOB_KEYS = ("jobs", "job")


@frozen
class _PolicyFile:
    document: Body
    drafts: Mapping[str, PolicyDraft]


@frozen
class Written:
    """The config, policies and jobs that a scenario has supplied so far, not yet checked."""

    layer: Layer = Factory(dict)
    policy_files: Mapping[str, _PolicyFile] = Factory(dict)
    jobs: Mapping[tuple[str, str], Json] = Factory(dict)
    later_drafts: Sequence[PolicyDraft] = ()
    """Events' policies. A deploy brings no new config to define the plugins that they name."""
    with_locks: bool = False
    """Whether `high_availability` applies, which it does once a scenario says how many agents."""
    job_drafts: Mapping[tuple[str, str], list[PolicyDraft]] = Factory(dict)
    variables: JobspecVariables = Factory(JobspecVariables)

    def drafts(self) -> list[PolicyDraft]:
        in_files = [draft for file in self.policy_files.values() for draft in file.drafts.values()]
        return in_files + [draft for drafts in self.job_drafts.values() for draft in drafts]

    @property
    def every_draft(self) -> list[PolicyDraft]:
        return [*self.drafts(), *self.later_drafts]


def beside(block: Reader, name: str) -> str:
    """Paths are relative to the scenario file."""
    return str(Path(block.body.place.source).parent / name)


def with_config(written: Written, block: Reader) -> Written:
    """A config replaces the earlier one whole."""
    if not any(map(block.has, CONFIG_KEYS)):
        return written
    paths = [beside(block, name) for name in block.texts("config", or_one=True) or ()]
    layer = layers.from_paths(paths, block.problems)
    if inline := block.block("agent"):
        layer = layers.merge(layer, layers.from_document(inline.body, block.problems))
    return evolve(written, layer=layer)


def with_policies(written: Written, block: Reader) -> Written:
    """A file that shares a policy's name with an earlier one is an edit of that file."""
    found, editable = dict(written.policy_files), dict(written.policy_files)
    inline = [Body((item,), item.place) for item in block.body.all("scaling")]
    for document in (*_documents(block, "policies"), *inline):
        read = policies_in(document)
        block.problems.add(*read.problems)
        drafts = {draft.name: draft for draft in read.drafts}
        edited = next((k for k, file in editable.items() if file.drafts.keys() & drafts), None)
        editable.pop(edited or "", None)
        suffix = ".json" if files.is_json(document.place.source) else ".hcl"
        found.pop(edited or "", None)
        # The agent makes a policy's ID from its file's name, so an edit keeps that name.
        name = (Path(edited).stem if edited else f"{len(found) + 1:04}") + suffix
        found[name] = _PolicyFile(document, drafts)
    return evolve(written, policy_files=found)


def with_jobs(written: Written, block: Reader) -> tuple[Written, list[Json]]:
    """Also return the jobs that this block supplies."""
    jobs, drafts, supplied = dict(written.jobs), dict(written.job_drafts), []
    inline = [Body((item,), item.place) for item in block.body.all("job")]
    for document in (*_documents(block, "jobs", written.variables), *inline):
        if not jobspec.is_jobspec(document):
            block.problems.error(document.place, "this is not a jobspec")
            continue
        found = jobspec.drafts_in(document, block.problems, exact=True)
        for job in jobs_in(document, block.problems):
            key = (job["Namespace"], job["ID"])
            drafts[key] = [d for d in found if (d.owner["Namespace"], d.owner["Job"]) == key]
            jobs[key] = job
            supplied.append(job)
    return evolve(written, jobs=jobs, job_drafts=drafts), supplied


def with_later_drafts(written: Written, events: Iterable[Reader]) -> Written:
    drafts: list[PolicyDraft] = []
    for event in events:
        quiet = evolve(event, problems=Problems())
        later = with_jobs(with_policies(Written(variables=written.variables), quiet), quiet)[0]
        drafts += later.drafts()
    return evolve(written, later_drafts=drafts)


def settle(written: Written, problems: Problems) -> Setup:
    config = _simulated_config(written)
    rules, policies = Rules.of(config, BUILT_IN, {}), []
    for draft in written.drafts():
        parsed = parse_policy(draft, rules)
        problems.add(*parsed.problems)
        if parsed.policy and _is_watched(parsed.policy, draft, config):
            in_a_cloud = rules.driver("target", parsed.policy.target) in BUILT_IN.clouds
            if in_a_cloud and not group_named_in(parsed.policy.target_config):
                message = "to be simulated, the target block has to name its group and its pool"
                problems.error(draft.body.place, message)
            else:
                policies.append(parsed.policy)
    documents = {name: file.document for name, file in written.policy_files.items()}
    drafts = {draft.id: draft for draft in written.drafts()}
    return Setup(
        config=config,
        policy_files=documents,
        jobs=written.jobs,
        policies=[each for each in policies if not each.resource],
        sizing=[each for each in policies if each.resource],
        drafts=drafts,
    )


def _documents(
    block: Reader, key: str, variables: JobspecVariables | None = None
) -> Iterator[Body]:
    for path in (beside(block, name) for name in block.texts(key, or_one=True) or ()):
        try:
            for name in files.list_directory(path) if files.is_directory(path) else [path]:
                yield files.read_document(name, variables)
        except UnreadableFile as error:
            problem = error.problem
            if problem.place == Place(path):
                block.error(key, f"{path}: {problem.message}")
            else:
                block.problems.add(problem)


def _simulated_config(written: Written) -> AgentConfig:
    """Keep what bears on decisions. Addresses, secrets and certificates are left behind."""
    config = layers.build(written.layer).config
    # A jobspec needs a grant to use these, here as in the agent. One Nomad answers for any region.
    away = {key: {"nomad_region": "elsewhere"} for key in Rules.of(config, BUILT_IN, {}).elsewhere}
    sources = {name: plugin.driver for name, plugin in config.apm.items()}
    if not any(path[0] == "apm" for path in written.layer):
        named = filter(None, (check.text("source") for check in _in_policies(written, "check")))
        sources = dict.fromkeys(named, "prometheus") | sources
        # A task's policy need not name its source.
        if "prometheus" not in sources.values() and any(map(_sizes_a_task, written.every_draft)):
            sources["prometheus"] = "prometheus"
    # Whatever a source's real driver is, the simulated Prometheus answers for it.
    kept = {name: _only(each.config, [BATCH_KEY]) for name, each in config.apm.items()}
    apm = {k: Plugin(driver="prometheus", config=kept.get(k, {})) for k in sources} | {
        name: Plugin(
            driver="nomad-apm",
            config=_only(each.config, NODE_STATE_KEYS) | away.get(("apm", name), {}),
        )
        for name, each in config.apm.items()
        if each.driver == "nomad-apm"
    }
    targets = {name: each.driver for name, each in config.target.items()}
    if not any(path[0] == "target" for path in written.layer):
        labels = (each.label for each in _in_policies(written, "target"))
        targets |= {name: name for name in labels if name in BUILT_IN.clouds}
    stand_ins = {name: each.stand_in_config for name, each in BUILT_IN.clouds.items()}
    return AgentConfig(
        nomad=evolve(
            AgentConfig().nomad,
            namespace=config.nomad.namespace or ("*",),
            block_query_wait_time=config.nomad.block_query_wait_time,
        ),
        high_availability=config.high_availability if written.with_locks else HighAvailability(),
        policy=config.policy,
        policy_eval=config.policy_eval,
        disruption_budget=config.disruption_budget,
        dynamic_application_sizing=config.dynamic_application_sizing,
        apm=apm,
        strategy={name: Plugin(driver=each.driver) for name, each in config.strategy.items()},
        target={
            k: Plugin(
                driver=v,
                config=away.get(("target", k), {}) if v == "nomad-target" else stand_ins.get(v, {}),
            )
            for k, v in targets.items()
        },
    )


def _sizes_a_task(draft: PolicyDraft) -> bool:
    kind = Reader(draft.body, Problems(), draft.dialect).text("type")
    return "Task" in draft.owner or kind in SIZING_TYPES


def _only(config: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    return {key: config[key] for key in keys if key in config}


def _in_policies(written: Written, key: str) -> Iterator[Reader]:
    for draft in written.every_draft:
        for policy in Reader(draft.body, Problems(), draft.dialect).blocks("policy"):
            yield from policy.blocks(key, labelled=True)


def _is_watched(policy: Policy, draft: PolicyDraft, config: AgentConfig) -> bool:
    if policy.origin == "file":
        return config.policy.source.file.enabled
    return config.policy.source.nomad.enabled and config.nomad.watches(draft.owner["Namespace"])
