"""What leases rely on in Nomad's locks, and pauses in its variables. Real and simulated alike."""

import uuid

import pytest
import trio

from autoscaler.nomad.variables import VariableClient
from tests.contract.test_nomad import eventually

ONE, OTHER = str(uuid.uuid4()), str(uuid.uuid4())


@pytest.fixture
async def variables(nomad):
    return VariableClient(nomad.agents_client(""), nomad.namespace)


async def test_a_lock_has_one_id_which_anyone_may_renew_or_release_it_by(clock, variables):
    assert await variables.renew("a/b", ONE) is None
    await variables.release("a/b", ONE)
    assert await variables.acquire("a/b", ONE, 90, 1, {"k": "v"})
    assert not await variables.acquire("a/b", OTHER, 90, 1, {})
    await variables.release("a/b", OTHER)
    await variables.delete("a/b")
    assert [await variables.renew("a/b", each) for each in (ONE, OTHER)] == [90, None]
    await variables.release("a/b", ONE)
    await variables.release("a/b", ONE)
    assert (await variables.renew("a/b", ONE), (await variables.read("a/b")).items) == (
        None,
        {"k": "v"},
    )
    assert await variables.acquire("a/b", OTHER, 10, 1, {})
    assert (await variables.read("a/b")).items == {}


async def test_a_release_moves_the_index_and_wakes_a_watch_and_a_renewal_does_not(
    clock, variables, nursery
):
    await variables.acquire("a/b", ONE, 90, 1, {})
    await variables.renew("a/b", ONE)
    (held,), index = await variables.under("a/")
    assert held.modify_index == held.create_index
    nursery.start_soon(variables.release, "a/b", ONE)
    with trio.fail_after(90):
        freed = await variables.read("a/b", after=held.modify_index, wait=600)
        (listed,), _ = await variables.under("a/", after=index, wait=600)
    assert listed.modify_index == freed.modify_index > held.create_index
    await variables.delete("a/b")
    assert (await variables.read("a/b"), (await variables.under("a/"))[0]) == (None, [])


async def test_a_plain_variable_is_replaced_whole_and_its_deletion_wakes_a_list(
    clock, variables, nursery
):
    await variables.put("p/a~2E", {"only": "scale-in"})
    await variables.put("p/a~2E", {"format": "1"})
    assert (await variables.read("p/a~2E")).items == {"format": "1"}
    _, index = await variables.under("p/")
    nursery.start_soon(variables.delete, "p/a~2E")
    with trio.fail_after(90):
        assert (await variables.under("p/", after=index, wait=600))[0] == []


async def test_a_silent_holder_is_freed_after_two_ttls_and_the_delay_whoever_holds_it_by_then(
    clock, variables
):
    started = trio.current_time()
    # Nomad keeps its timers by ID, so each lock needs its own.
    silent, early, next_one, last = (str(uuid.uuid4()) for _ in range(4))
    await variables.acquire("silent", silent, 10, 8, {})
    await variables.acquire("released", early, 10, 8, {})
    await trio.sleep(22)
    assert await variables.renew("silent", silent) is None
    await variables.release("released", early)
    assert await variables.acquire("released", next_one, 60, 1, {})
    await eventually(lambda: variables.acquire("silent", last, 60, 1, {}))
    assert trio.current_time() - started >= 28

    async def lost():
        return await variables.renew("released", next_one) is None

    await eventually(lost)
