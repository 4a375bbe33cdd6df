"""The placement model against a real scheduler. `make differential-placement` runs 300 mixes."""

from tests.bench.placement import compare


def test_a_node_that_the_model_lets_go_leaves_nothing_blocked(tmp_path):
    trials = list(compare(range(6), tmp_path))
    assert [each for each in trials if each.blocked and not each.objection] == []
    assert {"rightly let go", "rightly kept"} <= {each.verdict for each in trials}
