"""Many sizing policies beside a slow source."""

import trio

from tests.api.status.test_sizes import register, settings, uses
from tests.support.world import PROMETHEUS


async def test_every_tasks_use_is_read_every_five_minutes_from_a_slow_source(world):
    asked = []

    async def slowly(request, proceed):
        asked.append(request.form["query"])
        await trio.sleep(9)
        return await proceed(request)

    for number in range(30):
        register(world, name=f"web{number}", counted=False)
    uses(world, 100)
    world.wire.alter(PROMETHEUS, slowly, lambda request: True)
    await world.start(settings())
    await trio.sleep(600)
    asked.clear()
    await trio.sleep(300)
    assert len({each for each in asked if "cpu_total_ticks" in each}) == 30
    assert len({each for each in asked if "mapped_file" in each}) == 30
