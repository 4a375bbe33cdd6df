"""`adaptive` beside the other blocks, across a failover, and on a node pool."""

from tests.sim.pools import Story, event, expect, fault, policy, pool
from tests.sim.scenarios import block, service
from tests.support.world import file_policy

ADAPTIVE = 'strategy "adaptive" {\ncapacity = 100\nstartup = "10s"\n}'
TOTAL = 'metric "load" { measures = "load" }'


def adaptive_web(load, blocks="", in_check=""):
    text = file_policy("web").replace('strategy "pass-through" {}', f"{ADAPTIVE}\n{in_check}")
    text = text.replace("policy {", f'policy {{\nevaluation_interval = "1m"\n{blocks}')
    return text.replace("min     = 1", "min = 0") + service(load=load, more=TOTAL, count=8)


def holds(since, until, desired):
    return block(f'expect "{since}"', desired=desired, until=until, **{"from": since})


def test_a_new_leader_neither_shrinks_nor_goes_back_to_a_plain_target():
    Story(
        "\nagents = 2\nagent {\nhigh_availability { enabled = true }\n}",
        adaptive_web("base = 1000\nnoise { size = 0.02 }"),
        event("crash", "210m", on_agent=1, down="10m"),
        event("crash", "240m", on_agent=2, down="10m"),
        holds("10m", "100m", "14..16"),
        holds("3h", "5h", "11..12"),
        block('expect "it warms up"', logged="warmed up", **{"from": "210m"}),
        duration="5h",
    )


def test_it_falls_back_goes_to_zero_and_wakes():
    steps = block("step", at="4h", to=0) + block("step", at="5h", to=350)
    Story(
        adaptive_web(
            f"base = 550{steps}", "behavior {}\nscale_to_zero {}", "fallback { count = 15 }"
        ),
        fault("refuse", on="metrics", at="3h", lasts="10m"),
        holds("170m", "180m", "6..7"),
        holds("186m", "190m", 15),
        holds("210m", "240m", "6..7"),
        holds("250m", "300m", 0),
        holds("310m", "6h", "4..7"),
        duration="6h",
    )


def test_it_sizes_a_pool():
    check = 'source = "prometheus"\nquery = "w"\nstrategy "adaptive" { capacity = 1 }'
    Story(
        policy(check=check, interval="1m"),
        pool(4, 6),
        block('expect "plain"', pool="w", at="1h", running=9),
        expect("170m", running="6..7", ineligible=0),
        duration="3h",
    )
