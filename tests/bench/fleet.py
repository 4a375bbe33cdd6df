"""The jobs of the scale benchmark, and the load that Prometheus sees on them."""

import random
import re
import time

from tests.bench.rig import job

INTERVAL = 10
SWING_SECONDS = 60
# One job in so many swings between one instance and two.
_SWINGING = 20
_TARGET = 70
# Each gives about the same number. The last cannot be merged with those of other jobs.
_QUERIES = (
    "avg(load{JOB})",
    'sum(rate(requests_total{JOB, code="200"}[1m]))',
    "100 * sum(load{JOB}) / sum(capacity{JOB})",
    "max(avg_over_time(load{JOB}[1m]))",
    "sum(load{JOB}) or vector(0)",
)
_NAMED = re.compile(r"service-([0-9]+)")


def name(number):
    return f"service-{number}"


def query(number):
    return _QUERIES[number % len(_QUERIES)].replace("JOB", f'service="{name(number)}"')


def asked_about(text):
    """The numbers of the jobs that a request evaluates, alone or in a batch."""
    # The agent also asks when samples were taken, which is no evaluation.
    lines = (line for line in text.split("\n") if "timestamp(" not in line)
    return {int(number) for line in lines for number in _NAMED.findall(line)}


def swings(number):
    return number % _SWINGING == 0


def jobspec(number):
    strategy = [{"target-value": [{"target": _TARGET}]}]
    check = {"source": "prometheus", "query": query(number), "strategy": strategy}
    policy = {
        "evaluation_interval": f"{INTERVAL}s",
        "cooldown": "5s",
        "check": [{"load": [check]}],
    }
    return job(name(number), 1, {"Enabled": True, "Min": 1, "Max": 2, "Policy": policy})


class Load:
    def __init__(self):
        self.size = 0
        self.changes = []
        """(job, when Prometheus was first told, the count that is now right)"""
        self._wanted, self._chance = {}, random.Random(1)

    def items(self):
        now = time.time()
        for number in range(self.size):
            value = _TARGET * self._chance.uniform(0.7, 0.95)
            if swings(number):
                phase = random.Random(number).uniform(0, 2)
                wanted = 1 + int(now / SWING_SECONDS + phase) % 2
                if self._wanted.setdefault(number, wanted) != wanted:
                    self._wanted[number] = wanted
                    self.changes.append((number, now, wanted))
                value *= 2 if wanted == 2 else 0.5
            own, text = f'service="{name(number)}"', _QUERIES[number % len(_QUERIES)]
            if "requests_total" in text:
                yield f'requests_total{{{own},code="200"}}', round(now % 1e6 * _TARGET * 0.8)
            else:
                yield f"load{{{own}}}", round(value, 2)
            if "capacity" in text:
                yield f"capacity{{{own}}}", 100
