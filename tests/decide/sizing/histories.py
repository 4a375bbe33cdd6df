"""Builds a task's history, and asks for advice on it."""

from autoscaler.decide.sizing.recommender import advise
from autoscaler.decide.sizing.usage import Usage
from autoscaler.decide.sizing.values import STEP, Kill, Resource, Sample, SizingRule, TaskSize

CPU, MEMORY = Resource.CPU, Resource.MEMORY
HOUR, DAY = 12, 288
"""In samples."""
START = 1_800_000_000.0


class History:
    """It grows by `then`, in which a use of None is a step without a sample."""

    def __init__(self, resource, uses=(), reserved=None):
        self.usage, self.now, self.samples = Usage(resource), START, []
        self.then(uses, reserved)

    def then(self, uses, reserved=None):
        steps = [Sample(self.now + n * STEP, use, reserved) for n, use in enumerate(uses, 1)]
        self.samples += (samples := [each for each in steps if each.use is not None])
        self.usage.observe(samples)
        self.now += len(steps) * STEP
        return self

    def killed(self, limit):
        self.usage.killed(Kill(self.now, limit))
        return self

    def read_again(self):
        """As by an agent that has restarted, once Nomad has forgotten the kills."""
        again = History(self.usage.resource)
        again.now = self.now
        again.usage.observe(e for e in self.samples if e.time >= self.now - 7 * DAY * STEP)
        return again

    def advice(self, reserved, rule=None, **task):
        task = TaskSize(reserved=reserved, **task)
        return advise(self.usage, task, rule or SizingRule(), self.now + 60)

    def size(self, reserved, rule=None, **task):
        return self.advice(reserved, rule, **task).size
