"""The clouds that end instances to keep their zones even, and what their drivers say of it."""

import random
from collections import Counter

import pytest

from autoscaler.nodes.removal_order import RemovalOrder
from tests.support.fake_cloud import Machine


@pytest.fixture(params=["aws-zones", "gce-regional"])
def kind(request):
    return request.param


async def look(group):
    return await group.describe(before_write=False)


async def empty_one_zone(fake, group):
    await group.resize(6)
    for each in (await look(group)).instances:
        if each.zone == fake.zones[0]:
            await group.remove(each.id)


async def test_every_balanced_zone_is_reported_even_if_it_is_empty(fake, group):
    await group.remove(next(iter(fake.instances)))
    described = await look(group)
    assert list(described.balanced_zones) == fake.zones
    assert [each.zone for each in described.instances] == fake.zones[1:]


async def test_emptying_one_zone_costs_an_instance_of_another(fake, group):
    await empty_one_zone(fake, group)
    assert (fake.size, len(fake.terminations), len(fake.culled)) == (4, 2, 1)


async def test_removing_from_the_fullest_zone_costs_no_other_instance(fake, group):
    await group.resize(8)
    while instances := (await look(group)).instances:
        ((fullest, _),) = Counter(each.zone for each in instances).most_common(1)
        await group.remove(next(each.id for each in instances if each.zone == fullest))
    assert (len(fake.terminations), fake.culled) == (8, [])


@pytest.mark.parametrize("kind", ["aws-zones"])
@pytest.mark.parametrize("seed", range(5))
async def test_with_mixed_weights_no_removal_that_is_allowed_costs_another(fake, group, seed):
    a, b, c = fake.zones
    machines = [(12, a), (2, a), *[(2, b), (2, c)] * 7]
    fake.instances = {f"i-{n}": Machine("running", *each) for n, each in enumerate(machines)}
    fake.size, fake.max, fake.weight, chance = 42, 100, 2, random.Random(seed)
    while True:
        described = await look(group)
        order = RemovalOrder(described)
        if not (allowed := [each for each in described.instances if not order.objection(each)]):
            break
        await group.remove(max(allowed, key=lambda each: (each.weight, chance.random())).id)
    assert (len(fake.terminations), fake.culled) == (5, [])


async def test_no_zones_are_reported_where_rebalancing_is_off(fake, group):
    fake.suspended, fake.redistribution = ["AZRebalance"], "NONE"
    await empty_one_zone(fake, group)
    assert ((await look(group)).balanced_zones, fake.size, fake.culled) == ((), 4, [])


@pytest.mark.parametrize("kind", ["gce-regional"])
async def test_a_regional_group_that_does_not_say_is_proactive(fake, group):
    fake.redistribution = None
    assert list((await look(group)).balanced_zones) == fake.zones


@pytest.mark.parametrize("kind", ["aws", "gce-zonal", "azure-uniform", "ibm"])
async def test_the_other_groups_balance_nothing(group):
    assert (await look(group)).balanced_zones == ()
