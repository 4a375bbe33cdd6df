"""Runs one agent over the cases on a fresh rig, and reads its scale calls back from Nomad."""

import math
import re
import time

from attrs import Factory, define

from autoscaler.decide.action_meta import EVIDENCE
from tests.bench.differential import cases as spelling
from tests.bench.differential import metrics
from tests.bench.differential.cases import INTERVAL, SHORT_COOLDOWN
from tests.bench.differential.differences import Call
from tests.e2e.processes import eventually

# A dry run with a short cooldown never ends.
MOST_CALLS = 3
# Also longer than the 10 s after which the JSON metrics show a call.
_QUIET_SECONDS = SHORT_COOLDOWN + 2 * INTERVAL
_SET_UP = "before the agent"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@define
class Seen:
    calls: dict = Factory(dict)
    metrics: dict = Factory(dict)
    lagged: dict = Factory(dict)
    """By case, the number of calls after which Nomad was too slow to place what was asked."""


def observe(rig, command, cases):
    started, policies = int(time.time()), rig.directory / "policies"
    _register(rig, cases, started)
    spelling.write_policy_files(cases, policies, started)
    (policies / "broken.hcl").write_text("unknown = 1\n")  # For the sources' error metric.
    # More history than the highest trigger on a scraped series needs.
    eventually(lambda: rig.prometheus.query("pair offset 8s"))
    ids = {
        each["Target"]["Job"]: each["ID"] for each in rig.nomad.call("GET", "/v1/scaling/policies")
    }

    with rig.agent(command, f'policy {{ dir = "{policies}" }}') as agent:
        agent.wait_until_healthy()
        seen, changed = Seen(), time.monotonic()
        while True:
            time.sleep(INTERVAL / 2)
            rig.nodes.catch_up()
            quiet = time.monotonic() - changed > _QUIET_SECONDS
            before = dict(seen.calls)
            for case in cases:
                _look(rig.nomad.group(case.name), case, ids.get(case.name), seen)
            seen.metrics |= metrics.in_json(agent.http.get("/v1/metrics").json())
            if seen.calls != before:
                changed = time.monotonic()
            elif quiet:
                text = agent.http.get("/v1/metrics", params={"format": "prometheus"}).text
                seen.metrics |= metrics.in_prometheus(text)
                return seen


def comparable(seen, other):
    """Its calls, without those that either agent may have decided on a lagging count."""
    return {
        name: calls[: min(each.lagged.get(name, MOST_CALLS) for each in (seen, other))]
        for name, calls in seen.calls.items()
    }


def _register(rig, cases, started):
    """Not by `rig.register`, which wants a scaling block in each job and room for all of it."""
    rig.nodes.make_room_for(sum(max(case.count, case.max) for case in cases))
    # The starved go first, while the few nodes that they may use have room.
    for case in sorted(cases, key=lambda case: case.twist != "starved"):
        rig.nomad.call("PUT", "/v1/jobs", {"Job": spelling.jobspec(case, started)})
        path, event = f"/v1/job/{case.name}", {"Target": {"Group": "app"}, "Message": _SET_UP}
        if case.twist == "just scaled":
            rig.nomad.call("PUT", f"{path}/scale", event | {"Count": case.count})
        elif case.twist == "just reported":
            rig.nomad.call("PUT", f"{path}/scale", event | {"Error": True})
        elif case.twist == "stopped":
            rig.nomad.call("DELETE", path)

    def is_at_the_start(case):
        group = rig.nomad.group(case.name)
        return (group["Desired"], group["Running"]) == (case.count, case.running)

    eventually(lambda: not rig.nodes.catch_up() and all(map(is_at_the_start, cases)), every=1)


def _look(group, case, policy_id, seen):
    calls, last = [], -math.inf
    for event in (each for each in reversed(group["Events"] or []) if each["Message"] != _SET_UP):
        meta, when = event["Meta"] or {}, event["Time"] / 1e9
        # Only this agent says which check won, and on what reading.
        meta = {key: value for key, value in meta.items() if key not in EVIDENCE.values()}
        # Each Nomad draws its own IDs, and each agent those of files.
        given = str(meta.get("nomad_policy_id"))
        if given == policy_id if case.origin == "jobspec" else _UUID.fullmatch(given):
            meta["nomad_policy_id"] = "its own"
        early = when - last < SHORT_COOLDOWN
        calls.append(Call(event["Count"], event["Message"], meta, event["Error"], early))
        last = when
    seen.calls[case.name] = calls[:MOST_CALLS]
    may_go_on = calls and SHORT_COOLDOWN in (case.cooldown, case.cooldown_on_scale_up)
    is_late = group["Running"] != group["Desired"] and time.time() - last > SHORT_COOLDOWN / 2
    if may_go_on and is_late:
        seen.lagged.setdefault(case.name, len(calls))
