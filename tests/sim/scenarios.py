"""Small scenarios as text."""

from autoscaler.config.files import parse_document
from autoscaler.config.problems import Problems
from autoscaler.config.variables import JobspecVariables
from autoscaler.sim.run import simulate
from autoscaler.sim.scenario.reader import scenario_in
from tests.support.world import file_policy


def service(name="web", load="base = 500", more='metric "load" { measures = "needed" }', count=2):
    return f"""
service "{name}" {{
  capacity = 100
  startup  = "10s"
  count    = {count}
  load {{\n{load}\n}}
  {more}
}}"""


def block(head, **keys):
    lines = (f'{key} = "{value}"\n' for key, value in keys.items())
    return f"\n{head} {{\n{''.join(lines)}}}"


def web(duration="10m", *, high=20, cooldown="1s", **details):
    """A file policy that passes through the instances that its service needs."""
    return (
        f'duration = "{duration}"'
        + file_policy("web", high=high, cooldown=cooldown)
        + service(**details)
    )


def read(text, name="test.hcl"):
    problems = Problems()
    return scenario_in(parse_document(text.encode(), name, JobspecVariables()), problems), [
        str(p) for p in problems
    ]


def run(text, seed=1):
    """Return the outcome and the timeline."""
    scenario, problems = read(text)
    assert scenario, problems
    timeline = []
    return simulate(scenario, seed, timeline.append), timeline


def actions(timeline):
    return [(entry.scaling.before, entry.scaling.count) for entry in timeline if entry.scaling]
