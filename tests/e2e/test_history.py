"""An on-call night, by the installed commands against real Nomad."""

import json
from datetime import UTC, datetime

from tests.e2e.processes import eventually
from tests.e2e.servers import jobspec
from tests.e2e.test_alerts import fixed
from tests.e2e.test_ha import LOCKING, agents, ready  # noqa: F401

TOKEN = "-http-api-token=t0ken-0123456789"


def ask(agent, *arguments, code=0):
    env = {
        "AUTOSCALER_ADDR": f"127.0.0.1:{agent.port}",
        "AUTOSCALER_TOKEN": TOKEN.partition("=")[2],
    }
    done = agent.run(*arguments, env=env | {"TZ": "Europe/Paris"})
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def test_after_both_agents_are_killed_one_command_says_what_was_done_and_why(agents, start_nomad):  # noqa: F811
    nomad = start_nomad()
    nomad.run(jobspec("web", fixed(3)))
    first, second = agents(nomad), agents(nomad)
    first.start(*LOCKING, TOKEN)
    nomad.settles_at("web", 3)
    minute = datetime.fromtimestamp(nomad.group("web")["Events"][0]["Time"] / 1e9, UTC)
    second.start(*LOCKING, TOKEN)
    eventually(lambda: "from the leader" in ask(second, "status"))
    assert f"127.0.0.1:{first.port}" in (listed := ask(second, "status"))
    assert ("steady" in listed, "3 of 3" in ask(second, "status", "web")) == (True, True)

    assert "6 is above its max of 5" in ask(second, "pin", "web", "-count=6", "-for=1h", code=1)
    assert "pinned to 2" in ask(second, "pin", "web", "-count=2", "-for=1h", "-reason=a test")
    nomad.settles_at("web", 2)
    nomad.run(jobspec("web", fixed(3), count=4).replace('"900"', '"901"'))
    eventually(lambda: len(nomad.group("web")["Events"]) == 3)
    nomad.settles_at("web", 2)
    eventually(lambda: "pinned" in ask(first, "status", "-state=pinned").split()[7:])
    assert "resume first" in ask(first, "pin", "web", "-min=4", "-at=2h", "-for=1h", code=1)

    assert "default/web/app" in ask(second, "report")
    for agent in (first, second):
        agent.process.close()  # By SIGKILL.
    # With no agent, from the file that one with these flags would keep.
    (first.directory / "http.hcl").write_text(f"http {{ bind_port = {first.port} }}")
    offline = first.run("history", "web", "-config=http.hcl")
    assert ("No agent answers" in offline.stderr, "scaled 1 -> 3" in offline.stdout) == (True, True)
    assert "default/web/app" in first.run("report", "-config=http.hcl").stdout

    # The other leads now, and has none of this in its own file.
    second.start(*LOCKING, TOKEN)
    eventually(lambda: ready(second)["role"] == "leader")
    first.start(*LOCKING, TOKEN)
    at = f"-at={minute:%Y-%m-%dT%H:%MZ}"
    eventually(lambda: f":{first.port}]" in ask(second, "history", "web", at))
    told = ask(second, "history", "web", at)
    assert told.count("scaled 1 -> 3") == 1
    assert '"c" by fixed-value [value 3] votes up to 3' in told
    assert ("(a test)" in told, " CET" in told or " CEST" in told) == (True, True)
    entries = json.loads(ask(first, "history", "web", "-json"))["entries"]
    assert [e["count"] for e in entries if e["kind"] == "scaled"] == [2, 2, 3]
    assert 'did you mean "web"' in ask(first, "history", "weeb", code=1)

    assert "not pinned any more" in ask(first, "resume", "web")
    nomad.settles_at("web", 3)
    nomad.call("DELETE", "/v1/job/web")
    eventually(lambda: "its job is stopped" in ask(first, "status"))


def test_no_pin_is_stored_while_an_older_release_leads(agents, start_nomad):  # noqa: F811
    nomad = start_nomad(client=False)
    nomad.run(jobspec("web", fixed(3), batch=True))
    # As such a release takes the lock: with its name, and no address.
    lock = {"Items": {"format": "1", "holder": "old"}, "Lock": {"TTL": "10m", "LockDelay": "1s"}}
    nomad.call("PUT", "/v1/var/nomad-autoscaler/lock", lock, **{"lock-acquire": ""})
    (standby := agents(nomad)).start(*LOCKING, TOKEN)
    eventually(lambda: "the lock is held by old" in ask(standby, "status"))
    assert "upgrade it first" in ask(standby, "pin", "web", "-count=2", "-for=1h", code=1)
    assert nomad.call("GET", "/v1/vars", prefix="nomad-autoscaler/pauses") == []
    assert "no agent has confirmed it" in ask(standby, "pause", "web")


def test_with_shards_any_agent_answers_for_all(agents, start_nomad):  # noqa: F811
    nomad, names = start_nomad(client=False), [f"job{number}" for number in range(8)]
    pair = agents(nomad), agents(nomad)
    for agent in pair:
        agent.start(*LOCKING, TOKEN, "-high-availability-shards=4")
    eventually(lambda: [len(ready(agent)["shards"]) for agent in pair] == [2, 2])
    for name in names:
        nomad.run(jobspec(name, fixed(2), batch=True))
    eventually(lambda: all(nomad.group(name)["Desired"] == 2 for name in names))
    for agent in pair:
        policies = json.loads(ask(agent, "status", "-json"))["policies"]
        assert [each["state"] != "standby" for each in policies] == [True] * 8
        assert json.loads(ask(agent, "status", "-json", "-state=standby"))["policies"] == []
        rows = json.loads(ask(agent, "report", "-json"))["policies"]
        assert [each["actions"] for each in rows] == [1] * 8
    entries = json.loads(ask(pair[0], "history", "-json"))["entries"]
    assert len({each["agent"] for each in entries if each["kind"] == "scaled"}) == 2
    assert all("Reasoning" in ask(pair[0], "status", name) for name in names[:4])
