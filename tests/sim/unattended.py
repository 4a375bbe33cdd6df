"""Runs in which no policy acts, so that a test can look at the world or play the agent."""

import json

import trio

from autoscaler.sim.run import simulate
from autoscaler.sim.wire import Request
from autoscaler.sim.world import NOMAD
from tests.sim.scenarios import read


def play(text, steps=None, duration="10m"):
    """Each step gets the world at its time, a multiple of 5 s. Return the last world too."""
    scenario, problems = read(f'duration = "{duration}"\n{text}')
    assert scenario, problems
    worlds, steps = [], dict(steps or {})

    def progress(time, world):
        worlds[:] = [world]
        if step := steps.pop(time, None):
            step(world)

    outcome = simulate(scenario, 1, progress=progress)
    assert not steps
    return outcome, worlds[0]


def request(world, path, body=None, *, token=None, **params):
    token = next(iter(world.nomad.tokens), "") if token is None else token
    method, sent = ("GET", b"") if body is None else ("POST", json.dumps(body).encode())
    return Request(trio.current_time(), NOMAD, method, path, (*params.items(),), {}, sent, token)


def ask(world, path, body=None, **params):
    """The reply's JSON, or its status if that is not 200."""
    response = world.nomad.answer(request(world, path, body, **params))
    return json.loads(response.read()) if response.status_code == 200 else response.status_code


def seen(text, look, at=5):
    found = []
    play(text, {at: lambda world: found.append(look(world))}, f"{at}s")
    return found[0]


def node(world, number):
    return world.pools["w"].machines[f"w-{number}"].node
