"""Task traces, and the score of cost and waiting."""

import json

import pytest

from autoscaler.config.problems import UnreadableFile
from autoscaler.sim.output import JsonOutput, TextOutput
from autoscaler.sim.report import HtmlReport
from autoscaler.sim.run import simulate
from autoscaler.sim.scenario.model import Task
from autoscaler.sim.scenario.task_traces import read_tasks
from tests.sim.pools import event, policy, pool, work
from tests.sim.scenarios import read, run

HEADER = "at_seconds,lasts_seconds,type,cpu,memory\n"
NOTED = HEADER.replace("\n", ",note\n")
TASKS = [
    Task(at=0, lasts=90.5, type="service", cpu=12000, memory=512),
    Task(at=60, lasts=30, type="batch", cpu=500, memory=0),
]


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "tasks.csv").write_bytes(text.encode(encoding))
        return str(path)

    return save


@pytest.fixture
def trace(saved):
    def block(*rows, more=""):
        path = saved(HEADER + "\n".join(rows))
        return f'\nwork "t" {{\n{more}\ntrace {{ file = "{path}" }}\n}}'

    return block


def played(*parts, duration="10m"):
    """The outcome, and the jobs that Nomad has at each sweep, each with the nodes that it is on."""
    scenario, problems = read(f'duration = "{duration}"' + "".join(parts))
    assert scenario, problems
    jobs = {}

    def note(time, world):
        nodes = world.cluster.fleet.nodes
        jobs[time] = {
            job.id: [nodes[a.node_id].name for a in job.groups["work"].allocations if a.live]
            for job in world.state.jobs.values()
        }

    return simulate(scenario, 1, progress=note), jobs


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "60,30,batch,500,0\n0,90.5,service,12000,512", "utf-8"),
        (NOTED + '60,30,batch,500,0,"two\n""lines"""\n# a note\n0,90.5,service,12000,512', "utf-8"),
        (
            "Tâches\r\n\r\nType;At (seconds);Lasts seconds;CPU;Memory;Note\r\n"
            "Service;0;90,5;12.000;512;a, b\r\n;;;;;\r\nBATCH;60;30;500;0;\r\n",
            "windows-1252",
        ),
        (
            f"{HEADER}0,90.5,service,12000,512\n{HEADER}60,30,batch,500,0".replace(",", "\t"),
            "utf-16",
        ),
    ],
)
def test_a_trace_is_read_as_people_save_it(saved, text, encoding):
    assert read_tasks(saved(text, encoding)) == TASKS


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, 'there is no column "at_seconds"'),
        ("a title\n" + HEADER.replace("cpu", "cores"), 2, 'there is no column "cpu"'),
        (HEADER.replace("\n", ",CPU\n"), 1, 'there are two columns "cpu"'),
        (HEADER, 1, "there is no task"),
        (HEADER + "0,1,batch,1,1\n0,1,btach,1,1", 3, "type: 'btach' must be"),
        (HEADER + "0,1,batch,1", 2, "memory: '' is no value"),
        (HEADER + "0,1,batch,1,024,1", 2, "this row has 6 fields"),
        (HEADER + "0,5m,batch,1,1", 2, "lasts_seconds: '5m' must be a plain number of seconds"),
        (HEADER + "0,1,batch,0.5,1", 2, "cpu: '0.5' must be a whole number of MHz"),
        (HEADER + "0,1,batch,1,1\n\n-1,1,batch,1,1", 4, "at_seconds: '-1' is out of range"),
        (HEADER + "1735689600,1,batch,1,1", 2, "is over 1,000,000,000 seconds"),
        (HEADER + '0,1,batch,"4,000",1', 2, "may be thousands or a fraction"),
        (HEADER + "0,1,batch,1,1\n#N/A,1,batch,1,1", 3, "at_seconds: '#N/A' is no value"),
        (HEADER + "0,1,batch,1,1\n#REF!,1,batch,1,1", 3, "at_seconds: '#REF!' is not a number"),
        (NOTED + '0,1,batch,1,1,"a\n0,1,batch,1,1,b', 2, "a quote opens in this row"),
        (NOTED + '0,1,batch,1,1,"a\n0,1,batch,1,1,"b"', 2, "a quote opens in this row"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line_and_cause(saved, text, line, cause):
    with pytest.raises(UnreadableFile) as caught:
        read_tasks(saved(text))
    assert f"tasks.csv:{line}" in str(caught.value.problem)
    assert cause in str(caught.value.problem)


def test_a_run_lasts_until_the_last_task_would_end(trace):
    scenario, _ = read(pool(1) + trace("0,500,batch,1,1", "100,50,batch,1,1"))
    assert scenario.duration == 500


def test_a_trace_that_begins_after_the_run_has_ended_is_refused(trace):
    _, problems = read('duration = "10m"' + pool(1) + trace("7200,500,batch,1,1"))
    assert "first task is at 2h, after the scenario's end at 10m" in problems[0]


def test_a_key_that_the_rows_give_is_refused(trace):
    _, problems = read(pool(1) + trace("0,500,batch,1,1", more="cpu = 5"))
    assert "cpu cannot be set beside a trace" in problems[0]


@pytest.mark.parametrize("kind", ["service", "batch"])
def test_a_task_lasts_from_when_it_is_placed(trace, kind):
    rows = "0,102,batch,4000,10", f"12,100,{kind},4000,10", "20,100,batch,9000,10"
    outcome, jobs = played(pool(1), trace(*rows))
    running = [time for time, listed in jobs.items() if listed.get("t/run-2")]
    assert (running[0], running[-1]) == (105, 200)
    waits = outcome.cluster.waits
    assert (waits.tasks, waits.waited, waits.never_placed, waits.longest) == (3, 2, 1, 580)
    assert outcome.cluster.mean_wait == (90 + 580) / 2


def test_a_service_that_is_moved_keeps_its_end_and_is_still_one_task(trace):
    drain = event("node", "100s", do="drain", node=1)
    outcome, jobs = played(pool(2), trace("0,202,service,4000,10"), drain)
    assert [jobs[time]["t/run-1"] for time in (95, 200, 205)] == [["w-1"], ["w-2"], []]
    score = outcome.cluster
    assert (score.service_moves, score.waits.tasks, score.waits.waited) == (1, 1, 0)


def test_finished_jobs_do_not_pile_up(trace):
    rows = (f"{n * 10},5,{('batch', 'service')[n % 2]},100,100" for n in range(50))
    outcome, jobs = played(pool(1), trace(*rows))
    assert outcome.cluster.waits.tasks == 50
    assert max(map(len, jobs.values())) == 1


def test_killed_batch_work_and_work_that_is_stopped_while_it_waits_are_counted():
    parts = work("a", type="batch", count=2), work("b", cpu=9000, count=3, lasts="1m")
    outcome, _ = played(pool(1), *parts, event("node", "2m", do="fail"))
    assert outcome.cluster.batch_killed == 2
    waits = outcome.cluster.waits
    assert (waits.tasks, waits.never_placed, waits.seconds) == (5, 3, 180)


def test_a_machine_is_paid_from_launch_to_termination_and_an_unfilled_order_is_free():
    wanted = pool(1, {"0s": 1, "2m": 3, "5m": 0}, quota=2, protects_instances="true")
    outcome, timeline = run('duration = "30m"' + policy(node_price=3.6) + wanted)
    ordered = next(each.time for each in timeline if each.scaling)
    ended = [each.time for each in timeline if "terminated" in each.text]
    assert len(ended) == 2
    assert outcome.cluster.cost == pytest.approx((sum(ended) - ordered) / 1000)


def test_every_output_has_the_score(trace):
    pools = pool(2, price=0.6) + pool(1, name="<b>", cpu=10)
    outcome, _ = played(pools, trace("0,60,batch,4000,1", *["0,60,service,4000,1"] * 3))
    text, data = [], []
    TextOutput(text.append).end(outcome)
    assert "  cost               0.20 for 0.33 machine-hours\n" in text
    assert "  cost               0.20 without <b> (no price)\n" in text
    assert "  tasks that waited  2 of 4 (50.0%)\n" in text
    page = HtmlReport().render(outcome)
    assert "<dt>cost<dd>0.20 <small>without &lt;b&gt; (no price)" in page
    (output := JsonOutput(data.append)).begin(outcome.scenario, 1)
    output.end(outcome)
    assert json.loads("".join(data))["cluster"] == {
        "cost": 0.2,
        "pools": {
            "w": {"machine_hours": 0.333333, "price": 0.6, "cost": 0.2},
            "<b>": {"machine_hours": 0.166667, "price": None, "cost": None},
        },
        "tasks": 4,
        "service_tasks": 3,
        "tasks_waited": 2,
        "tasks_waited_share": 0.5,
        "tasks_never_placed": 0,
        "mean_wait_seconds": 60.5,
        "longest_wait_seconds": 61,
        "service_moves": 0,
        "batch_killed": 0,
    }
