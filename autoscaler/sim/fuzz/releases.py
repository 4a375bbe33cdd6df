"""Adds to a generated scenario what befalls jobs: releases, crashes, lack of room and bad data."""

import random
from collections.abc import Iterator, Sequence

from attrs import frozen

from autoscaler.sim.fuzz.writing import block, event
from autoscaler.sim.scenario.job_events import COMMANDS

_KINDS = ("release", "release", "release", "command", "task-crash", "room", "partial", "stale")


@frozen
class Releases:
    """A writer of release events. It has its own randomness, so the rest of a seed is unchanged."""

    seed: int
    storm: int
    """By then a healthy release is on its way, with room for it."""

    def group_keys(self, name: str) -> str:
        chance = self._chance(f"{name}/group")
        return block(
            "update",
            f"max_parallel = {chance.choice((2, 3, 6))}",
            'min_healthy_time = "3s"',
            f'progress_deadline = "{chance.choice((0, 45, 600))}s"',
            chance.choice(("", "", "canary = 1", "canary = 2\nauto_promote = true")),
            chance.choice(("", "", "auto_revert = true")),
        )

    def service_keys(self, name: str) -> str:
        chance = self._chance(f"{name}/service")
        warmup = block("warmup", f'lasts = "{chance.choice((10, 50))}s"', "cpu = 300")
        return f'shutdown = "{chance.choice((0, 5, 40))}s"\n{chance.choice(("", warmup))}'

    def happenings(self, names: Sequence[str]) -> Iterator[str]:
        chance = self._chance("happenings")
        for _ in range(chance.randint(1, 5)):
            yield from self._happening(chance, f'service = "{chance.choice(names)}"')
        for service in (f'service = "{name}"' for name in names):
            yield event("room", self.storm - 20, service)
            healthy = 'release = "healthy"', "preserve_counts = true"
            yield event("deploy", self.storm - 19, service, *healthy)
            yield event("deployment", self.storm, service, 'do = "promote"')

    def _happening(self, chance: random.Random, service: str) -> Iterator[str]:
        kind, at = chance.choice(_KINDS), chance.uniform(0, self.storm - 80)
        if kind == "release":
            release = f'release = "{chance.choice(("healthy", "crashing"))}"'
            keeps = chance.choice(("", "preserve_counts = true"))
            yield event("deploy", at, service, release, keeps)
        if kind in ("release", "command") and chance.random() < 0.8:
            do = chance.choice((*COMMANDS, "fail", "fail", "fail"))
            yield event("deployment", at + chance.choice((0.5, 5, 20, 50)), service, f'do = "{do}"')
        if kind in ("task-crash", "room"):
            yield event(kind, at, service, f"count = {chance.randint(1, 4)}")
        if kind in ("partial", "stale"):
            # It takes two cooldowns and a deployment to act twice on one reading.
            at /= 8 if kind == "stale" else 1
            lasts = min(chance.choice((20, 90, self.storm)), self.storm - at)
            yield block(f'fault "{kind}"', f'at = "{at:.2f}s"', f'lasts = "{lasts:.2f}s"', service)

    def _chance(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed}/releases/{purpose}")
