"""Makes the copies of a service, each with its own job, policies and queries.

They are made from what has been read and checked, so that hundreds cost little more than one.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from autoscaler.config.document import Body, Item, Value, as_text
from autoscaler.config.policy import job_policy_name
from autoscaler.config.policy_files import policies_in
from autoscaler.config.reader import Reader
from autoscaler.decide.policy import Policy
from autoscaler.sim.nomad.jobs import Json
from autoscaler.sim.scenario import model

MAX_SERVICES = 10_000


@frozen
class _Copy:
    original: model.Service
    number: int

    def named(self, name: str) -> str:
        return f"{name}-{self.number}"

    @property
    def name(self) -> str:
        return self.named(self.original.name)

    @property
    def job_key(self) -> tuple[str, str]:
        return self.original.key[0], self.named(self.original.key[1])

    def service(self) -> model.Service:
        metrics = [
            evolve(metric, queries=tuple(self._text("query", each) for each in metric.queries))
            for metric in self.original.metrics
        ]
        key = (*self.job_key, self.original.key[2])
        return evolve(self.original, name=self.name, key=key, metrics=metrics)

    def job(self, job: Json) -> Json:
        groups = [g | {"Scaling": self._json("", g.get("Scaling"))} for g in job["TaskGroups"]]
        return job | {"ID": self.job_key[1], "TaskGroups": groups}

    def policy(self, policy: Policy) -> Policy:
        target = {**policy.target_config, "Job": self.job_key[1]}
        return evolve(
            policy,
            id=self.named(policy.id),
            name=self.named(policy.name) if policy.origin == "file" else job_policy_name(target),
            target_config=target,
            checks=tuple(
                evolve(check, query=check.query and self._text("query", check.query))
                for check in policy.checks
            ),
        )

    def block(self, name: str, body: Body) -> Item:
        return Item("scaling", self._value("", body), body.place, (self.named(name),))

    def _text(self, key: str, text: str) -> str:
        if key == "Job" and text == self.original.key[1]:
            return self.named(text)
        # The agent would send the same query only once for all the copies.
        if key == "query" and any(text in metric.queries for metric in self.original.metrics):
            job = self.original.key[1]
            own = text.replace(f'="{job}"', f'="{self.named(job)}"')
            return own if own != text else f"{text} + 0 * {self.number}"
        return text

    def _json(self, key: str, data: Any) -> Any:
        if isinstance(data, dict):
            return {name: self._json(name, each) for name, each in data.items()}
        if isinstance(data, list):
            return [self._json(key, each) for each in data]
        return self._text(key, data) if isinstance(data, str) else data

    def _value(self, key: str, value: Value) -> Value:
        if isinstance(value, Body):
            items = (
                Item(i.key, self._value(i.key, i.value), i.place, i.labels) for i in value.items
            )
            return Body(tuple(items), value.place)
        if isinstance(value, tuple):
            return tuple(self._value(key, each) for each in value)
        text = as_text(value) if key in ("Job", "query") else None
        return value if text is None else self._text(key, text)


_Copies = Mapping[str, Sequence[_Copy]]
"""By the name of the original, which is not among them."""


def with_copies(scenario: model.Scenario, blocks: Mapping[str, Reader]) -> model.Scenario:
    """Whatever names a service comes to apply to its copies too."""
    if not (copies := _read(scenario, blocks)):
        return scenario
    services = dict(scenario.services)
    services |= {copy.name: copy.service() for each in copies.values() for copy in each}
    made: list[tuple[model.Setup, model.Setup]] = []

    def copied(setup: model.Setup) -> model.Setup:
        # Most events change no policy.
        if not made or made[-1][0] != setup:
            made.append((setup, _setup(setup, copies)))
        return made[-1][1]

    def happenings(event: model.Event) -> Iterator[model.Event]:
        if isinstance(event, model.Deploy):
            event = evolve(event, jobs=[*event.jobs, *_jobs(event.jobs, copies)])
        if isinstance(event, model.Deploy | model.Reload):
            event = evolve(event, setup=copied(event.setup))
        yield event
        if isinstance(event, model.JobEvent):
            yield from (evolve(event, service=copy.name) for copy in copies.get(event.service, ()))

    return evolve(
        scenario,
        setup=copied(scenario.setup),
        services=services,
        faults=[
            evolve(fault, copies=frozenset(c.name for c in copies.get(fault.service or "", ())))
            for fault in scenario.faults
        ],
        events=[each for event in scenario.events for each in happenings(event)],
        expectations=[
            *scenario.expectations,
            *(
                evolve(each, name=f"{each.name} ({copy.name})", service=copy.name)
                for each in scenario.expectations
                for copy in copies.get(each.service, ())
                if each.wanted
            ),
        ],
    )


def _read(scenario: model.Scenario, blocks: Mapping[str, Reader]) -> _Copies:
    setups, total = scenario.setups, len(scenario.services)
    jobs = {key for setup in setups for key in setup.jobs} | {w.key[:2] for w in scenario.work}
    answered = {q for s in scenario.services.values() for m in s.metrics for q in m.queries}
    found: dict[str, list[_Copy]] = {}
    for name, service in scenario.services.items():
        block = blocks[name]
        if (count := block.integer("copies", least=1) or 1) == 1:
            continue
        if (total := total + count - 1) > MAX_SERVICES:
            block.error("copies", f"with these there are over {MAX_SERVICES:,} services")
            return {}
        found[name] = [_Copy(service, number) for number in range(2, count + 1)]
        policies = (p for setup in setups for p in setup.by_target.get(service.key, ()))
        queries = {check.query or "" for policy in policies for check in policy.checks}
        if any(len(setup.jobs[service.key[:2]]["TaskGroups"]) > 1 for setup in setups):
            block.error("copies", "only a job with one group can be copied")
        elif any("/" in query for query in queries - answered):
            block.error("copies", "a nomad-apm query that names its job cannot be copied")
        for copy in found[name]:
            if copy.name in scenario.services or copy.job_key in jobs:
                block.error("copies", f'the copy "{copy.name}" has the name of a service or job')
                break
    return found


def _jobs(jobs: Sequence[Json], copies: _Copies) -> Iterator[Json]:
    by_job = {each[0].original.key[:2]: each for each in copies.values()}
    return (copy.job(job) for job in jobs for copy in by_job.get((job["Namespace"], job["ID"]), ()))


def _setup(setup: model.Setup, copies: _Copies) -> model.Setup:
    by_target = {each[0].original.key: each for each in copies.values()}
    every = (*setup.policies, *setup.sizing)
    of_policy = {policy.id: by_target.get(model.target_of(policy), ()) for policy in every}
    files = dict(setup.policy_files)
    for name, document in setup.policy_files.items():
        for index, draft in enumerate(policies_in(document).drafts):
            if each := of_policy.get(draft.id):
                items = tuple(copy.block(draft.name, draft.body) for copy in each)
                files[f"copies-{index}-{name}"] = Body(items, document.place)
    jobs = _jobs(list(setup.jobs.values()), copies)
    policies = (copy.policy(policy) for policy in setup.policies for copy in of_policy[policy.id])
    sizing = (copy.policy(policy) for policy in setup.sizing for copy in of_policy[policy.id])
    drafts = {copy.named(key): setup.drafts[key] for key in of_policy for copy in of_policy[key]}
    return evolve(
        setup,
        drafts={**setup.drafts, **drafts},
        policy_files=files,
        jobs={**setup.jobs, **{(job["Namespace"], job["ID"]): job for job in jobs}},
        policies=[*setup.policies, *policies],
        sizing=[*setup.sizing, *sizing],
    )
