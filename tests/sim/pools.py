"""Small scenarios with node pools, as text."""

from types import SimpleNamespace

import attrs
import trio

from autoscaler.sim.run import simulate
from tests.sim.scenarios import block, read

WANTED = 'source = "prometheus"\nquery = "{}"\nstrategy "pass-through" {{}}'
NODES_NEEDED = 'query = "nodes_needed"\nstrategy "pass-through" {}'


def policy(name="w", *, check=None, low=0, high=10, cooldown="1m", enabled="true", **target):
    interval = target.pop("interval", "10s")
    keys = {"aws_asg_name": name, "node_class": "w"} | target
    return f"""
scaling "{name}" {{
  enabled = {enabled}
  min     = {low}
  max     = {high}
  policy {{
    evaluation_interval = "{interval}"
    cooldown = "{cooldown}"
    check "size" {{\n{check or WANTED.format(name)}\n}}
    {block('target "aws-asg"', **keys)}
  }}
}}"""


def pool(count, wanted=None, *, name="w", **keys):
    """`wanted` is a count, or counts by the time from which they hold."""
    text = block(f'pool "{name}"', count=count, **({"startup": "1m"} | keys))
    if wanted is None:
        return text
    levels = wanted if isinstance(wanted, dict) else {"0s": wanted}
    steps = "".join(block("step", at=at, to=to) for at, to in levels.items())
    return (
        f'{text[:-1]}capacity = 1\nload {{{steps}\n}}\nmetric "size" {{ measures = "needed" }}\n}}'
    )


def work(name, **keys):
    return block(f'work "{name}"', **keys)


def event(kind, at, **keys):
    return block(f'event "{kind}"', at=at, **keys)


def fault(kind, **keys):
    return block(f'fault "{kind}"', **keys)


def edit(at, text):
    return f'\nevent "reload" {{\nat = "{at}"{text}\n}}'


def expect(since="0s", pool="w", **keys):
    return block(f'expect "from {since}"', pool=pool, **{"from": since}, **keys)


class Story:
    """A run that must pass, with what can be asked of it afterwards."""

    def __init__(self, *parts, duration="15m", seed=1, look=None, meddle=None, unchecked=""):
        """On each sweep, `look` gets the agent's status, and `meddle` the time and the world.
        `unchecked` is an invariant that the test has made the agent break."""
        self._look, self._meddle, self.seen = look, meddle, None
        scenario, problems = read(f'duration = "{duration}"' + "".join(parts))
        assert scenario, problems
        self.timeline, self.events, self._times, self.world = [], [], [], None
        outcome = simulate(
            scenario, seed, self.timeline.append, self._keep, subscribers=[self._note]
        )
        failures = [v for v in outcome.verdicts if v.failures]
        failures += (each for each in outcome.violations if each.invariant != unchecked)
        assert not failures, "\n".join(
            [str(failures), *(f"{e.time:.1f} {e.text}" for e in self.timeline)]
        )

    def _note(self, event):
        self.events.append(event)
        self._times.append(trio.current_time())

    def steps(self, name):
        """The events of this name, such as "drain.began", each with its time."""
        return [
            SimpleNamespace(time=time, **attrs.asdict(event, recurse=False))
            for time, event in zip(self._times, self.events, strict=True)
            if event.name == name
        ]

    def _keep(self, time, world):
        self.world = world
        if self._look:
            self.seen = self._look(world.status)
        if self._meddle:
            self._meddle(time, world)

    def said(self, text):
        return [entry for entry in self.timeline if text in entry.text]

    def nodes(self, name):
        """The names of the nodes in these events."""
        return sorted(each.node.split()[0] for each in self.steps(name))

    def left(self, pool="w"):
        return [node.name for node in self.world.pools[pool].nodes]
