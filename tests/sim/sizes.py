"""Small scenarios with a task that is sized."""

from tests.sim.scenarios import block, run

APPLY = "apply = true"
START_UP_PEAK = 'startup {\n lasts = "20s"\n add = 300\n}'


def agent(*keys):
    lines = "\n".join(keys)
    return f"\nagent {{\n dynamic_application_sizing {{\n{lines}\n}}\n}}"


def job(name="web", *, reserves=1000, policy=APPLY, limits="", group="", cpu=False, update=""):
    """Two instances, whose deployment takes a minute, or fails after two."""
    return f"""
job "{name}" {{
  group "app" {{
    count = 2
    update {{
      min_healthy_time  = "20s"
      progress_deadline = "2m"
      {update}
    }}
    {group}
    task "server" {{
      resources {{ {"cpu" if cpu else "memory"} = {reserves} }}
      scaling "{"cpu" if cpu else "mem"}" {{
        {limits}
        policy {{\n{policy}\n}}
      }}
    }}
  }}
}}"""


def use(name="web", *, shape="", history="25h", cpu=False, more=""):
    return f"""
service "{name}" {{
  startup = "10s"
  {more}
  task "server" {{
    history = "{history}"
    {"cpu" if cpu else "memory"} {{\nbase = 100\n{shape}\n}}
  }}
}}"""


def scenario(*parts, duration="10m", config=(APPLY,)):
    return f'duration = "{duration}"' + agent(*config) + "".join(parts)


def step(at, to):
    return block("step", at=at, to=to)


def event(kind, at, **keys):
    return block(f'event "{kind}"', at=at, **keys)


def fault(kind, **keys):
    return block(f'fault "{kind}"', **keys)


def counted(query, strategy):
    """For a job's group, and for its service."""
    source = "" if "allocated" in query else 'source = "prometheus"'
    check = f'check "load" {{\n{source}\nquery = "{query}"\n{strategy}\n}}'
    settings = 'evaluation_interval = "20s"\ncooldown = "20s"'
    return f"scaling {{\nmin = 1\nmax = 9\npolicy {{\n{settings}\n{check}\n}}\n}}"


def loaded(measures, shape):
    return f'capacity = 100\nload {{\n{shape}\n}}\nmetric "load" {{ measures = "{measures}" }}'


def late_history(until):
    """It puts the first resize off, so that something else can come first."""
    return fault("refuse", on="metrics", lasts=until)


def story(text):
    """Each resize as (time, before, after), and the timeline, of a run that passes."""
    outcome, timeline = run(text)
    assert (outcome.violations, [v for v in outcome.verdicts if v.failures]) == ([], [])
    resizes = (each for each in timeline if each.size and each.kind == "action")
    return [(each.time, each.size.before, each.size.after) for each in resizes], timeline


SHARE = counted("avg_cpu-allocated", 'strategy "target-value" { target = 50 }')
PLAIN = scenario(job(), use())
BREAKS = scenario(job(), use(shape=START_UP_PEAK))
KILLED_LATER = scenario(job(), use(shape=step("5m", 300)), duration="12m")
THREE_JOBS = scenario(job(), use(more="copies = 3"), config=(APPLY, "max_parallel = 1"))
BESIDE_A_SHARE = scenario(
    job(cpu=True, group=SHARE),
    use(cpu=True, more=loaded("utilization", "base = 100")),
    duration="4m",
)
AFTER_A_FAILED_RELEASE = scenario(
    job(), use(), late_history("1m"), event("deploy", "10s", release="crashing")
)
PAUSED = scenario(job(), use(), late_history("1m"), event("pause", "10s", lasts="6m"))
# The count is to change while the slow write of the resize is on its way.
SLOW_WRITES = scenario(
    job(
        group=counted("load", 'strategy "pass-through" {}'),
        policy=f'{APPLY}\ntimeouts {{ scale = "1m" }}',
    ),
    use(more=loaded("needed", "base = 200" + step("5s", 400))),
    fault("latency", on="scale", delay="50s", lasts="10s"),
    duration="6m",
)
