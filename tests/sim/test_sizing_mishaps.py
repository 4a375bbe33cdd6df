"""Sizing when something else happens at an awkward moment."""

from tests.sim.scenarios import block
from tests.sim.sizes import APPLY, job, scenario, step, story, use

ONE_AT_A_TIME = APPLY, "max_parallel = 1"


def moves(text):
    return [each[1:] for each in story(text)[0]]


def test_a_killed_task_grows_in_steps_if_its_old_room_is_taken():
    nodes = block('pool "nodes"', count=2, memory=1200)
    other = block('work "other"', count=2, memory=800, at="3m")
    runs = block('expect "it runs"', service="web", at="8m", running=2)
    text = scenario(job(), use(shape=step("5m", 120)), nodes, other, runs, duration="8m")
    (_, small), (_, grown) = moves(text)
    assert small < 120 < grown < 200
