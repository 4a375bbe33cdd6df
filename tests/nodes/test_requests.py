"""What a pool's whole evaluation costs Nomad: the target's status as well as the query."""

from collections import Counter

from tests.sim.pools import Story, policy, pool, work
from tests.support.calls import watch_calls

CHECK = 'query = "percentage-allocated_cpu"\nstrategy "target-value" { target = 50 }'


def test_a_steady_pool_of_1000_nodes_takes_as_many_requests_as_one_of_10(monkeypatch):
    paths = Counter()

    def count(call):
        # The first evaluation reads each node in full.
        if call.request and call.started > 15:
            paths[call.request.path] += 1

    def requests(nodes):
        paths.clear()
        busy = work("job", count=10, cpu=2000)
        Story(policy(check=CHECK, low=nodes, high=nodes), pool(nodes), busy, duration="45s")
        return dict(paths)

    watch_calls(monkeypatch, "began", count)
    few = requests(10)
    assert few["/v1/allocations"] >= 2
    assert requests(1000) == few
