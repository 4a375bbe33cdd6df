import pytest

from autoscaler.decide.sizing.values import Confidence, SizingRule
from tests.decide.sizing.histories import CPU, DAY, HOUR, MEMORY, History

WEEK = 7 * DAY


def level(resource, use, days=2, reserved=None):
    return History(resource, [use] * days * DAY, reserved)


def test_a_task_that_reserves_ten_times_its_use_is_cut():
    advice = level(MEMORY, 400).advice(4000, limit=4000)
    assert (advice.size, advice.typical, advice.peak) == (420, 400, 400)
    assert (advice.reason, advice.missing, advice.at_risk) == ("its use peaks at 400 MB", "", False)
    assert level(CPU, 400).size(4000) == 440


def test_memory_that_swings_every_day_gets_more_margin_than_a_lone_spike():
    day = [800] * (DAY - 1)
    assert History(MEMORY, [*day, 1000] * 3).size(4000) == 1100
    assert History(MEMORY, [*day, 1000, *day, 800, *day, 800]).size(4000) == 1050


def test_cpu_is_sized_for_what_lasts_and_not_for_spikes():
    assert History(CPU, ([100] * 99 + [900]) * 9).size(4000) == 110
    assert History(CPU, ([100] * 9 + [900]) * 90).size(4000) == 990


def test_cpu_with_bursts_in_about_a_twentieth_of_the_time_does_not_flap():
    history = History(CPU, ([100] * 17 + [900]) * 64)
    assert history.size(110) == 990
    assert history.then(([100] * 24 + [900]) * 48).size(110) == 110
    assert history.size(990) == 990


def test_cpu_that_was_raised_is_not_cut_for_a_day_unless_the_leap_was_not_ours():
    history = level(CPU, 100, reserved=110).then([900] + [100] * 23 * HOUR, reserved=990)
    assert history.size(990) == 990
    assert history.then([100] * 2 * HOUR, reserved=990).size(990) == 110
    assert level(CPU, 100, reserved=110).then([100], reserved=990).size(990) == 110


@pytest.mark.parametrize(
    ("reserved", "size"), [(1000, 1100), (1024, 1127), (1025, 1025), (1166, 1166), (1167, 1050)]
)
def test_a_resize_is_by_a_tenth_at_least(reserved, size):
    assert level(MEMORY, 1000).size(reserved) == size


def test_small_tasks_keep_a_floor_but_do_not_grow_to_it():
    idle = level(MEMORY, 2)
    assert [idle.size(each) for each in (300, 40, 10)] == [32, 40, 10]
    assert idle.size(300, is_sidecar=True) == 64
    assert idle.advice(300).reason == "its use peaks at 2 MB, and no task is cut below 32 MB"
    assert level(MEMORY, 40).size(300) == 48
    assert [level(CPU, 0.1).size(each) for each in (500, 1)] == [20, 1]
    assert level(CPU, 0).size(500) == 500


def test_memory_rises_on_one_sample_and_cpu_after_half_an_hour():
    assert level(MEMORY, 400).then([600]).size(420) == 630
    history = level(CPU, 400).then([900] * (HOUR // 2 - 1))
    assert history.size(440) == 440
    assert history.then([900]).size(440) == 990
    assert history.then([900] * 6 * HOUR).size(990) == 990


@pytest.mark.parametrize(("resource", "lasts"), [(MEMORY, 1), (CPU, HOUR)])
def test_a_weekly_peak_is_expected_even_if_it_is_late_and_then_forgotten(resource, lasts):
    history = level(resource, 200).then([1000] * lasts + [200] * (WEEK + 4 * HOUR))
    assert history.size(4000) >= 1000
    assert history.then([200] * 4 * HOUR).size(4000) <= 220


def test_it_takes_a_week_of_history_to_be_sure():
    found = [level(CPU, 100, days).advice(500).confidence for days in (0, 1, 3, 7)]
    assert found == [Confidence.NONE, Confidence.LOW, Confidence.MEDIUM, Confidence.HIGH]
    assert level(CPU, 100, 7).then([None] * HOUR).advice(500).confidence is Confidence.LOW


class TestKills:
    def test_a_kill_grows_the_task_whatever_its_samples_show(self):
        for history in (level(MEMORY, 100), History(MEMORY)):
            advice = history.killed(400).advice(400, limit=400)
            assert (advice.size, advice.at_risk) == (500, True)
            assert advice.reason == "it was killed for want of memory at 400 MB"

    def test_a_kill_is_answered_once(self):
        advice = level(MEMORY, 100).killed(400).advice(500, limit=500)
        assert (advice.size, advice.at_risk) == (500, False)

    def test_a_kill_at_the_new_size_too_takes_a_longer_step(self):
        assert level(MEMORY, 100).killed(400).killed(500).size(500, limit=500) == 750

    def test_a_small_task_gains_more_than_a_share(self):
        assert History(MEMORY).killed(10).size(10, limit=10) == 42

    def test_a_kill_counts_for_a_month_or_for_a_week_if_a_release_follows(self):
        history = level(MEMORY, 100).killed(400)
        released = history.now + 1
        assert history.then([100] * 6 * DAY).size(500, released=released) == 500
        assert history.then([100] * 2 * DAY).size(500, released=released) == 108
        assert history.size(500) == 500
        assert history.then([100] * 23 * DAY).size(500) == 108

    @pytest.mark.parametrize("raised", [500, 600])
    def test_a_forgotten_kill_is_known_by_the_rise_that_followed(self, raised):
        history = level(MEMORY, 100, reserved=400).killed(400)
        assert history.read_again().size(raised) == raised
        history.then([100] * 6 * DAY, reserved=raised)
        assert history.read_again().size(raised) == raised
        assert history.then([100] * 2 * DAY, reserved=raised).read_again().size(raised) == 108

    def test_a_reservation_that_is_no_longer_told_holds_nothing_for_ever(self):
        assert level(MEMORY, 100, reserved=400).then([100] * 8 * DAY).size(500) == 108

    def test_a_size_that_job_run_puts_back_is_cut_again(self):
        history = level(MEMORY, 380, reserved=400).then([380] * HOUR, reserved=4000)
        assert history.size(4000) == 500


class TestLimits:
    def test_memory_at_its_limit_may_need_more_than_it_shows(self):
        history = level(MEMORY, 995, reserved=1000)
        advice = history.advice(1000, limit=1000)
        assert (advice.size, advice.at_risk) == (1250, True)
        assert history.then([995] * DAY, reserved=1250).size(1250, limit=1250) == 1250

    def test_it_does_not_flap_if_the_samples_lack_the_reservation(self):
        history = level(MEMORY, 995)
        assert history.size(1000, limit=1000) == history.size(1100, limit=1100) == 1100

    def test_page_cache_that_fills_the_limit_grows_nothing_but_a_kill_does(self):
        history = level(MEMORY, 1000, reserved=1000)
        advice = history.advice(1000, limit=1000, has_page_cache=True)
        assert (advice.size, advice.at_risk) == (1000, False)
        assert history.killed(1000).size(1000, limit=1000, has_page_cache=True) == 1250
        assert level(MEMORY, 400).size(4000, limit=4000, has_page_cache=True) == 420

    def test_without_a_limit_it_is_not_at_risk(self):
        advice = level(MEMORY, 995, reserved=1000).advice(1000)
        assert (advice.size, advice.at_risk) == (1100, False)

    def test_throttled_cpu_climbs_until_its_need_shows(self):
        history, size = level(CPU, 80), 100
        for _ in range(12):
            size = history.then([min(size, 500)] * HOUR).size(size, limit=size)
        assert 550 <= size <= 625

    def test_a_brief_peak_under_memory_max_neither_grows_a_task_nor_is_cut_off(self):
        history = level(MEMORY, 200).then([800, 200])
        assert history.size(256, limit=1024) == 256
        assert history.size(1000, limit=1024) == 840

    def test_lasting_use_under_memory_max_is_reserved(self):
        advice = level(MEMORY, 200).then([800] * HOUR).advice(256, limit=1024)
        assert (advice.size, advice.at_risk) == (840, False)

    def test_a_kill_at_memory_max_asks_for_more_than_that_until_it_is_raised(self):
        history = level(MEMORY, 200).killed(1024)
        assert history.size(256, limit=1024) == 1280
        assert history.size(256, limit=2048) == 256


class TestStarts:
    def test_a_start_up_peak_is_kept_after_its_samples_are_gone(self):
        history = History(MEMORY, [300, 1000] + [200] * 9 * DAY)
        advice = history.advice(4000)
        assert (advice.size, advice.reason) == (1050, "it takes 1000 MB to start")
        assert history.size(4000, released=history.now - 86_400) == 210

    @pytest.mark.parametrize(("gap", "reserved"), [([None], 4000), ([], 3000)])
    def test_a_start_is_known_by_a_gap_or_a_resize(self, gap, reserved):
        history = level(MEMORY, 200, reserved=4000).then([*gap, 1000] + [200] * 9 * DAY, reserved)
        assert history.size(reserved) == 1050

    def test_cpu_does_not_grow_for_a_start(self):
        history = History(CPU)
        assert [history.then([use]).size(200) for use in (900, 900, 100, 100)] == [200] * 4
        assert History(CPU, [900] * 3).size(200) > 900

    def test_a_hard_limit_leaves_cpu_to_start_with(self):
        history = History(CPU, [1000] + [100] * 2 * DAY)
        assert (history.size(4000), history.size(4000, limit=4000)) == (110, 1050)


class TestReleases:
    def released(self, resource, before, after):
        history = History(resource, before)
        time = history.now + 1
        return history.then(after), time

    @pytest.mark.parametrize(("resource", "size"), [(MEMORY, 210), (CPU, 220)])
    def test_one_that_lowers_use_is_followed_after_a_day(self, resource, size):
        history, time = self.released(resource, [800] * 3 * DAY, [200] * 23 * HOUR)
        assert history.size(880, released=time) == 880
        assert history.then([200] * 2 * HOUR).size(880, released=time) == size
        assert history.size(880) == 880

    def test_one_that_comes_with_a_smaller_size_is_not_grown_for_the_old_use(self):
        history, time = self.released(MEMORY, [800] * 3 * DAY, [200])
        advice = history.advice(256, limit=256, released=time)
        assert (advice.size, advice.at_risk) == (256, False)

    def test_the_weekly_peak_keeps_its_height_over_the_new_level(self):
        history, time = self.released(MEMORY, [800] * DAY + [1800, 800], [200] * 2 * DAY)
        assert history.size(4000, released=time) == 1260

    def test_a_quiet_weekend_after_one_is_no_change(self):
        weekday, weekend = [300] * 100 + [1000] * 188, [250] * 100 + [400] * 188
        history, time = self.released(MEMORY, weekday * 5, weekend * 2)
        assert history.size(1100, released=time) == 1100

    def test_any_release_holds_a_cut_for_six_hours(self):
        history, time = self.released(MEMORY, [400] * 3 * DAY, [400] * 5 * HOUR)
        advice = history.advice(4000, released=time)
        assert advice.size == 4000
        assert advice.missing == "it has less than 6h of history since its last release"
        assert history.then([400] * 2 * HOUR).size(4000, released=time) == 420


STRATEGIES = ("app-sizing", "app-sizing-percentile", "app-sizing-max", "app-sizing-avg")
LACKING = {
    "there is no recent sample of its use": [100] * DAY + [None] * 8 * DAY,
    "it has 23h of the 24h of history needed": [100] * (DAY - 1),
    "its last sample is 16m old": [100] * 2 * DAY + [None] * 3,
    "8% of its samples of the last 24h are missing": [100] * WEEK + [None] * 2 * HOUR + [100],
    "43% of its samples are missing": [100] * 2 * DAY + [None] * 3 * DAY + [100] * 2 * DAY,
    "its samples are all zero": [0] * 2 * DAY,
}


class TestEvidence:
    @pytest.mark.parametrize("strategy", STRATEGIES)
    @pytest.mark.parametrize("why", LACKING)
    def test_lacking_data_shrinks_nothing(self, why, strategy):
        advice = History(MEMORY, LACKING[why]).advice(4000, SizingRule(strategy=strategy))
        assert (advice.size, advice.missing, advice.reason) == (4000, why, why)

    def test_lacking_data_still_grows_a_task(self):
        advice = History(MEMORY, [400]).advice(300)
        assert advice.size == 500
        assert advice.missing

    @pytest.mark.parametrize("resource", [MEMORY, CPU])
    @pytest.mark.parametrize("runs_to_an_end", [False, True])
    def test_ten_minutes_are_enough_if_the_rule_says_so(self, resource, runs_to_an_end):
        history, rule = History(resource, [400]), SizingRule(evaluate_after=600)
        assert history.size(4000, rule, runs_to_an_end=runs_to_an_end) == 4000
        assert history.then([400]).size(4000, rule, runs_to_an_end=runs_to_an_end) == 500

    def test_a_wait_of_more_than_the_samples_kept_ends_too(self):
        history, rule = level(MEMORY, 400, days=13), SizingRule(evaluate_after=14 * 86_400)
        assert history.size(4000, rule) == 4000
        assert history.then([400] * DAY).size(4000, rule) == 420

    def test_the_gaps_between_runs_are_no_fault_but_it_takes_several(self):
        day = [400] + [None] * (DAY - 1)
        history = History(MEMORY, day * 5)
        why = history.advice(4000, runs_to_an_end=True).missing
        assert why == "its runs have given 5 of the 6 samples needed"
        assert history.then(day).size(4000, runs_to_an_end=True) == 500
        assert history.size(4000) == 4000


class TestEnterprisesStrategies:
    def size(self, uses, name, **keys):
        return History(CPU, uses).size(9000, SizingRule(strategy=f"app-sizing-{name}", **keys))

    def test_each_adds_a_tenth_to_its_figure(self):
        uses = [100, 200, 300, 400] * DAY
        assert self.size(uses, "max") == self.size(uses, "percentile", percentile=100) == 440
        assert self.size(uses, "avg") == pytest.approx(275, abs=1)

    def test_the_percentile_is_of_the_load_and_not_of_the_time(self):
        uses = ([100] * 9 + [900]) * DAY  # Half of the work is done in a tenth of the time.
        assert self.size(uses, "percentile", percentile=45) == 110
        assert self.size(uses, "percentile", percentile=55) == 990

    def test_recent_use_weighs_more_except_in_the_maximum(self):
        uses = [400] * 2 * DAY + [100] * 2 * DAY
        assert self.size(uses, "avg") == pytest.approx(220, abs=1)
        assert self.size(uses, "percentile", percentile=30) == 110
        assert self.size(uses, "max") == 440

    @pytest.mark.parametrize("strategy", STRATEGIES)
    def test_each_learns_from_a_kill(self, strategy):
        history = level(MEMORY, 100).killed(400)
        assert history.size(400, SizingRule(strategy=strategy), limit=400) == 500

    def test_a_size_under_the_peak_is_kept_but_called_a_risk(self):
        history = level(MEMORY, 100).then([400, 100])
        advice = history.advice(110, SizingRule(strategy="app-sizing-avg"), limit=110)
        assert (advice.size, advice.at_risk) == (110, True)
