"""Each invariant of sizing fails once its bug is in. The stories show that it holds without."""

import contextlib

import pytest
import trio
from attrs import evolve

from autoscaler.nomad import job_updates
from autoscaler.runtime.pauses import Pauses
from autoscaler.vertical import adviser, job_resizer, target
from autoscaler.vertical.job_resizer import JobResizer
from autoscaler.vertical.resize import Resize
from autoscaler.vertical.resize_store import ResizeStore
from autoscaler.vertical.rivals import Rivals
from tests.sim import sizes as given
from tests.sim.scenarios import run
from tests.sim.sizes import event, fault, job, scenario, use
from tests.sim.test_checkers import wrap

SHORT = scenario(job(), use(), duration="2m")


def returning(value):
    async def call(*_, **__):
        return value

    return call


def advising(patch, size):
    def advise(original, usage, task, *rest):
        return evolve(original(usage, task, *rest), size=size(task), missing="")

    wrap(patch, adviser, "advise", advise)


def one_apply_is_enough(patch):
    either = property(lambda self: self.plugin.settings.apply or self.run.policy.applies)
    patch.setattr(target.TaskTarget, "applies", either)


def the_count_is_lost(patch):
    def resized(original, *args):
        spec = original(*args)
        return spec | {"TaskGroups": [each | {"Count": 1} for each in spec["TaskGroups"]]}

    wrap(patch, job_resizer, "resized", resized)


def the_source_is_lost(patch):
    patch.setattr(job_updates.JobUpdate, "source", returning(None))


def min_is_ignored(patch):
    wrap(patch, job_resizer, "resized", lambda resized, *args: resized(*args[:-1], 200))


def releases_are_ignored(patch):
    patch.setattr(JobResizer, "_release_in_the_way", returning(""))
    advising(patch, lambda task: 200)


def pauses_are_ignored(patch):
    patch.setattr(Pauses, "stored", lambda *_: None)
    patch.setattr(Pauses, "afresh", returning(None))


def no_slot_is_needed(patch):
    patch.setattr(ResizeStore, "take_a_slot", returning([]))


def nothing_is_undone(patch):
    patch.setattr(Resize, "is_to_be_undone", False)
    advising(patch, lambda task: 120)


def the_record_is_not_read(patch):
    patch.setattr(ResizeStore, "read", returning(None))


def a_resize_takes_no_turn(patch):
    patch.setattr(job_updates, "turn_at", lambda *_, **__: contextlib.nullcontext())


def any_history_will_do(patch):
    advising(patch, lambda task: 200)


def a_failed_read_is_ignored(patch):
    async def learn(original, self, learned, until):
        await original(self, learned, until)
        learned.trouble = ""

    wrap(patch, adviser.Adviser, "learn", learn)


def rivals_are_ignored(patch):
    patch.setattr(Rivals, "of", lambda *_, **__: "")


def the_advice_swings(patch):
    advising(patch, lambda task: 200 if task.reserved > 200 else 400)


def harm_is_forgotten(patch):
    patch.setattr(Resize, "held_until", lambda *_: 0)
    advising(patch, lambda task: 200)


def learning_stops(patch):
    async def once(learn, *args):
        await learn(*args)
        await trio.sleep_forever()

    wrap(patch, adviser.Adviser, "learn", once)


QUICK = job(policy=given.APPLY + '\ncooldown = "1m"')
RELEASING = scenario(
    job(), use(), event("deploy", "0s", release="healthy", lasts="5m"), duration="3m"
)
FAILED_BY_HAND = scenario(QUICK, use(), event("deployment", "25s", do="fail"))
OUTAGE = scenario(
    job(),
    use(),
    event("pause", "0s", lasts="9m"),
    fault("error", on="metrics", at="30s"),
    duration="12m",
)
PLANTED = [
    (one_apply_is_enough, scenario(job(), use(), config=(), duration="2m"), "opt-in", "both"),
    (one_apply_is_enough, scenario(job(policy=""), use(), duration="2m"), "opt-in", "both"),
    (the_count_is_lost, SHORT, "one-number", "something else"),
    (the_source_is_lost, SHORT, "one-number", "lost the source"),
    (min_is_ignored, scenario(job(limits="min = 256"), use(), duration="2m"), "bounds", "200"),
    (releases_are_ignored, RELEASING, "releases", "being rolled out"),
    (
        releases_are_ignored,
        given.AFTER_A_FAILED_RELEASE.replace('"1m"', '"4m"'),
        "releases",
        "failed",
    ),
    (pauses_are_ignored, given.PAUSED, "pauses", "paused"),
    (no_slot_is_needed, given.THREE_JOBS, "max-parallel", "more than 1"),
    (nothing_is_undone, FAILED_BY_HAND, "undo", "deployment failed"),
    (nothing_is_undone, given.KILLED_LATER, "undo", "killed after the shrink"),
    (the_record_is_not_read, FAILED_BY_HAND + event("crash", "20s", down="1m"), "undo", "stays at"),
    (a_resize_takes_no_turn, given.SLOW_WRITES, "one-write", "overlaps"),
    (
        any_history_will_do,
        scenario(job(), use(history="6h"), duration="2m"),
        "missing-data",
        "little",
    ),
    (a_failed_read_is_ignored, OUTAGE, "missing-data", "could not be read"),
    (rivals_are_ignored, given.BESIDE_A_SHARE, "rivals", "beside default/web/app"),
    (the_advice_swings, scenario(QUICK, use(), duration="12m"), "rest", "up and down"),
    (harm_is_forgotten, FAILED_BY_HAND, "rest", "just been undone"),
    (learning_stops, scenario(job(), use(), duration="20m"), "convergence", "no longer read"),
]


@pytest.mark.parametrize(
    ("plant", "text", "invariant", "message"), PLANTED, ids=[row[0].__name__ for row in PLANTED]
)
def test_a_planted_bug_is_caught(monkeypatch, plant, text, invariant, message):
    plant(monkeypatch)
    violations = run(text)[0].violations
    assert [e for e in violations if e.invariant == invariant and message in e.text], violations
