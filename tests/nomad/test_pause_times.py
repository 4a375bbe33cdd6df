import pytest
import trio

from tests.support.world import policy


@pytest.mark.parametrize("until", ["9999-12-31T23:59:59.999999999Z", "9999-12-31T23:59:59-08:00"])
async def test_a_pause_until_the_end_of_time_is_a_long_pause_and_stalls_no_other(world, until):
    world.metrics["load"] = 5
    jobs = [world.nomad.register(name, policy("load")) for name in "abc"]
    world.pause("nomad/default/a/app", since="0001-01-01T00:00:00+08:00", until=until)
    world.pause("nomad/default/b/app")
    await world.start()
    await trio.sleep(90)
    assert [world.nomad.counts(job) for job in jobs] == [[], [], [5]]
    assert "paused until 9999-12-31 23:59 UTC" in str(await world.shown("default/a/"))
    assert not world.complaints("pauses")
