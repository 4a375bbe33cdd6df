"""The benchmark's own arithmetic, on jobs whose answers are plain."""

import pytest

from tests.bench import sizing
from tests.decide.sizing.histories import CPU, DAY, MEMORY


def test_a_rule_is_scored_before_it_sees_the_sample():
    uses = dict(enumerate([1.0] * (4 * DAY - 1) + [2.0]))
    score = sizing.replay(uses, sizing.Krr, MEMORY)
    assert score.slack == pytest.approx((1 - 1 / 1.15) * (DAY - 1) / DAY)
    assert score[1:] == (1 / DAY, 1, 1, 7)


@pytest.mark.parametrize("resource", [CPU, MEMORY])
def test_vpa_adds_its_margin_to_the_end_of_a_bucket(resource):
    score = sizing.replay(dict(enumerate([1.0] * 4 * DAY)), sizing.Vpa, resource)
    assert 1.15 < 1 / (1 - score.slack) <= 1.15 * 1.05


def test_vpa_forgets_a_spike_that_krr_keeps():
    uses = dict(enumerate([1.0] * DAY + [3.0] + [1.0] * 5 * DAY))
    vpa, krr = (sizing.replay(uses, rule, MEMORY) for rule in (sizing.Vpa, sizing.Krr))
    assert vpa.resizes_a_week > krr.resizes_a_week == 0
    assert vpa.slack < krr.slack


def test_it_prints_a_row_for_each_rule(tmp_path, capsys):
    rows = (f"web,{5 * step},4,9\n" for step in range(3 * DAY + 12))
    (trace := tmp_path / "use.csv").write_text("job,minute,cpu,memory\n" + "".join(rows))
    sizing.main([str(trace)])
    printed = capsys.readouterr().out
    assert "| Memory, ours | 4.8% | 0 of 1 job-days | 0.00 |" in printed
    assert "| CPU, KRR | 0.0% | 0.00% of the time | 0.00 |" in printed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "use.csv:1: .*the columns must be"),
        ("job,minute,cpu,memory\n", "it has no jobs"),
        ("job,minute,cpu,memory\n1,0,nan,2\n", "use.csv:2: .*a row needs a job and three amounts"),
        ("job,minute,cpu,memory\n1,0,2\n", "use.csv:2: .*a row needs a job and three amounts"),
        ("job,minute,cpu,memory\n1,0,2,2\n", "job '1' ends before its fourth day"),
    ],
)
def test_a_bad_trace_is_refused_with_place_and_cause(tmp_path, text, cause):
    (trace := tmp_path / "use.csv").write_text(text)
    with pytest.raises(SystemExit, match=cause):
        sizing.main([str(trace)])
