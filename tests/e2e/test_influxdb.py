"""The `influxdb` source against a real InfluxDB 1.x."""

import contextlib
import itertools
import os
import time

import httpx
import pytest

from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError, Point, Query
from autoscaler.sources.influxdb import source as influxdb
from tests.e2e.processes import Process, eventually, free_port, program
from tests.e2e.servers import jobspec
from tests.support.fake_server import driver_kit, values

PASSWORD, SECRET = "dummy:pass é&word", "dummy-shared-secret"
SETTINGS = """
# The first is Debian's name for it, and the second is InfluxData's.
reporting-enabled = false
reporting-disabled = true
bind-address = "127.0.0.1:{rpc}"
[meta]
dir = "{directory}/meta"
[data]
dir = "{directory}/data"
wal-dir = "{directory}/wal"
[monitor]
store-enabled = false
[subscriber]
enabled = false
[http]
bind-address = "127.0.0.1:{http}"
auth-enabled = {auth}
shared-secret = "{secret}"
max-row-limit = 10
"""
POINTS = """
load,host=a busy=1,value=0,text="2.5",word="high" 60000
load,host=a busy=3,value=4 180500
load,host=b busy=5,value=6 60000
odd,tag=a;b\\ into into=8 60000
"""
_numbers = itertools.count()


class InfluxDb:
    def __init__(self, directory, *, auth):
        binary, ports = program("influxd"), {"http": free_port(), "rpc": free_port()}
        self.address = f"http://127.0.0.1:{ports['http']}"
        settings = SETTINGS.format(
            directory=directory, auth=str(auth).lower(), secret=SECRET, **ports
        )
        (path := directory / "influxdb.conf").write_text(settings)
        self.http = httpx.Client(base_url=self.address, timeout=60)
        # The environment would override the file.
        env = {k: v for k, v in os.environ.items() if not k.startswith("INFLUXDB_")}
        self.process = Process([binary, "run", "-config", path], directory / "influxd.log", env=env)

    def start(self):
        eventually(lambda: self.http.get("/ping").status_code == 204)
        assert {each.laddr.ip for each in self.process.popen.net_connections()} == {"127.0.0.1"}
        self.run("CREATE USER root WITH PASSWORD 'dummy' WITH ALL PRIVILEGES")
        self.http.auth = ("root", "dummy")
        self.run(f"CREATE DATABASE metrics; CREATE USER reader WITH PASSWORD '{PASSWORD}'")
        self.run("GRANT READ ON metrics TO reader")
        self.write(POINTS + "\n".join(f"long value={n} {n}000" for n in range(1, 20)))
        return self

    def run(self, text, method="POST"):
        reply = self.http.request(method, "/query", params={"db": "metrics", "q": text})
        return reply.raise_for_status().json()["results"]

    def write(self, lines):
        params = {"db": "metrics", "precision": "ms"}
        self.http.post("/write", params=params, content=lines).raise_for_status()

    def close(self):
        self.http.close()
        self.process.close()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with contextlib.closing(InfluxDb(tmp_path_factory.mktemp("influxdb"), auth=False)) as server:
        yield server.start()


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with contextlib.closing(InfluxDb(tmp_path_factory.mktemp("influxdb"), auth=True)) as server:
        yield server.start()


async def ask(server, text, now=time.time, **config):
    pools = Pools()
    config = {"address": server.address, "database": "metrics"} | config
    try:
        source = influxdb.connect(config, driver_kit(pools, now=now))
        return await source.query(Query(text=text, start=1000, end=1060))
    finally:
        await pools.close_idle()


async def test_the_query_has_its_own_time_range_and_value_is_the_column(server):
    [series] = await ask(server, "SELECT busy, value FROM load WHERE host = 'a'")
    assert (series.points, series.missing) == ((Point(60, 0), Point(180.5, 4)), "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT max(busy), min(busy) FROM load", [[5]]),
        ("SELECT max(busy) FROM load WHERE time >= 1m AND time < 4m GROUP BY time(1m)", [[5, 3]]),
        ("SELECT last(busy) FROM load GROUP BY host", [[3], [5]]),
        ("SELECT max(busy) FROM load; select min(busy) FROM load;", [[5], [1]]),
        ("SELECT text FROM load", [[2.5]]),
        ("SELECT word FROM load", []),
        ("SELECT busy FROM absent", []),
        ("SELECT busy FROM load WHERE host = '&db=x#é'", []),
        ("/* a; */ -- it's\n SELECT max(busy) / 2 FROM load WHERE host =~ /^(a|')$/;", [[1.5]]),
        ("""SELECT "into" FROM odd WHERE "tag" = 'a;b into' -- into; drop""", [[8]]),
    ],
)
async def test_results(server, text, expected):
    assert values(await ask(server, text)) == expected


async def test_a_result_that_was_cut_short_says_so(server):
    [series] = await ask(server, "SELECT value FROM long")
    assert (len(series.points), "max-row-limit" in series.missing) == (10, True)


@pytest.mark.parametrize(
    ("text", "config", "message"),
    [
        ("SELECT FROM", {}, "InfluxDB at .* answered 400: .*error parsing query"),
        ("SELECT busy FROM load", {"database": "", "db": "absent"}, "database not found: absent"),
        ("SELECT busy FROM load; SELECT nope(busy) FROM load", {}, "undefined function nope"),
    ],
)
async def test_errors(server, text, config, message):
    with pytest.raises(PluginError, match=message):
        await ask(server, text, **config)


@pytest.mark.parametrize(
    "text",
    [
        "DROP MEASUREMENT {m}",
        "delete FROM {m}",
        "SELECT v FROM {m}; DROP MEASUREMENT {m}",
        "/* SELECT */ DROP MEASUREMENT {m}",
        "-- SELECT\rDROP MEASUREMENT {m}",
        "SELECT v FROM {m} -- \0; DROP MEASUREMENT {m}",
        "SELECT v FROM {m} -- '\n; DROP MEASUREMENT {m} -- '",
        "SELECT v FROM {m} WHERE v > 0 /* ' */; DROP MEASUREMENT {m} -- '",
        "SELECT v FROM {m} WHERE t =~ /'/; DROP MEASUREMENT {m} -- '",
        "SELECT v FROM {m} WHERE t =~ /--/; DROP MEASUREMENT {m}",
        "SELECT v / 2 FROM {m}; DROP MEASUREMENT {m}; SELECT v / 2 FROM {m}",
        "SELECT v FROM {m} WHERE t = '\\\\'; DROP MEASUREMENT {m} -- '",
        "SELECT v * 2 AS v InTo {m} FROM {m}",
        "SELECT v * 2.0INTO {m} FROM {m}",
        'SELECT v * 2 + "v"INTO {m} FROM {m}',
    ],
)
async def test_a_query_that_would_change_data_is_not_sent(server, text):
    name = f"victim{next(_numbers)}"
    server.write(f"{name} v=1 60000")
    text, read = text.format(m=name), f"SELECT * FROM {name}"
    before = server.run(read)
    with pytest.raises(PluginError, match=r"may only read|control character"):
        await ask(server, text)
    assert server.run(read) == before
    # The guard is all that stood in its way.
    server.run(text, "GET")
    assert server.run(read) != before


@pytest.mark.parametrize(
    "start",
    [
        "SELECT v FROM {m} WHERE t =~ /",
        "SELECT v FROM {m} GROUP BY /",
        "SELECT v FROM /",
        "SELECT v FROM db.rp./",
        "SELECT max(/",
        "SELECT /",
    ],
)
@pytest.mark.parametrize("rest", ["'; DROP MEASUREMENT {m} --'", "--; DROP MEASUREMENT {m}\n"])
async def test_a_lone_slash_hides_no_statement_since_the_server_refuses_it(server, start, rest):
    name = f"victim{next(_numbers)}"
    server.write(f"{name} v=1 60000")
    with pytest.raises(PluginError, match="error parsing query"):
        await ask(server, (start + rest).format(m=name))
    assert values(await ask(server, f"SELECT v / 2 FROM {name} WHERE t != 'a;into'")) == [[0.5]]


@pytest.mark.parametrize("login", [{"password": f"{PASSWORD}\n"}, {"shared_secret": f" {SECRET}"}])
async def test_logging_in(locked, login):
    assert values(await ask(locked, "SELECT max(busy) FROM load", username="reader", **login)) == [
        [5]
    ]


async def test_logging_in_through_the_address(locked):
    text, login = "SELECT max(busy) FROM load", {"username": "reader", "shared_secret": SECRET}
    assert await ask(locked, text, address=locked.address.replace("//", "//root:dummy@"))
    assert await ask(locked, text, address=f"{locked.address}/?u=root&p=dummy&db=other")
    assert await ask(locked, text, address=locked.address.replace("//", "//no:one@"), **login)


@pytest.mark.parametrize(
    ("login", "message"),
    [
        ({}, "unable to parse authentication credentials"),
        ({"username": "reader", "password": "wrong-password"}, "authorization failed"),
        ({"username": "reader", "shared_secret": "wrong-secret"}, "signature is invalid"),
        ({"username": "nobody", "shared_secret": SECRET}, "user not found"),
        (
            {"username": "reader", "shared_secret": SECRET, "now": lambda: time.time() - 130},
            "expired",
        ),
    ],
)
async def test_failing_to_log_in(locked, login, message):
    with pytest.raises(PluginError, match=f"answered 401: .*{message}"):
        await ask(locked, "SELECT busy FROM load", **login)


def test_a_job_follows_influxdb(agent, start_nomad, locked, tmp_path):
    nomad = start_nomad()
    scaling = """scaling {
      min = 1
      max = 5
      policy {
        evaluation_interval = "1s"
        cooldown            = "1s"
        check "load" {
          source = "influx"
          query  = "SELECT last(value) FROM wanted WHERE time > now() - 1h"
          strategy "pass-through" {}
        }
      }
    }"""
    nomad.run(jobspec("web", scaling))
    (tmp_path / "agent.hcl").write_text(f"""apm "influx" {{
      driver = "influxdb"
      config = {{
        address       = "{locked.address}"
        database      = "metrics"
        username      = "reader"
        shared_secret = "{SECRET}"
      }}
    }}""")
    agent.start("-config", "agent.hcl", f"--nomad-address={nomad.address}")
    for count in (3, 2):
        locked.write(f"wanted value={count}")
        nomad.settles_at("web", count)
    agent.stop()
    assert len(agent.logged("scaled ")) == 2


def steady(server, name, until):
    """A count of 1 each second for ten minutes."""
    server.write("\n".join(f"{name} n=1 {second}000" for second in range(until - 600, until)))


@pytest.mark.parametrize("span", ["1m", "5m"])
@pytest.mark.parametrize("fill", ["", "fill(0)", "fill(previous)"])
async def test_a_steady_sum_has_no_unfinished_bucket(server, span, fill):
    steady(server, name := f"steady{next(_numbers)}", int(time.time()) + 120)
    text = f"SELECT sum(n) FROM {name} WHERE time > now() - {span} GROUP BY time(1m) {fill}"
    [found] = values(await ask(server, text))
    assert set(found) == {60}


@pytest.mark.parametrize(
    "text",
    [
        "SELECT mean(n) FROM {} WHERE time > now() - 1h",
        "SELECT last(n) FROM {} WHERE time > now() - 1h",
        "SELECT mean(*) FROM {} WHERE time > now() - 1h GROUP BY * -- all",
        "SELECT mean(n) / 2 FROM {} WHERE (time > now() - 1h) tz('UTC');",
        "SELECT max(s) FROM (SELECT sum(n) AS s FROM {} WHERE time > now() - 1h GROUP BY time(1m))",
        "SELECT mean(n) FROM {} WHERE time > now() - 1h GROUP BY time(10m) fill(previous)",
    ],
)
async def test_a_series_that_has_ended_is_dated_by_its_last_sample(server, text):
    steady(server, name := f"ended{next(_numbers)}", ended := int(time.time()) - 2700)
    [series] = await ask(server, text.format(name))
    assert ended - 600 <= series.points[-1].time < ended


SUMS = "SELECT sum(n) AS s FROM {} WHERE time > now() - 5m GROUP BY time(1m)"


@pytest.mark.parametrize(
    "text",
    [
        f"{SUMS} ORDER BY time DESC LIMIT 1",
        f"SELECT last(s) FROM ({SUMS})",
        f"SELECT mean(s) FROM ({SUMS})",
        f"SELECT min(s) FROM ({SUMS.replace('(1m)', '(1m, 20s)')}) -- the lowest",
        'SELECT min(s) FROM (SELECT sum(n) AS s FROM {} GROUP BY time(1m)) WHERE "time">now()-1m',
    ],
)
async def test_the_server_picks_only_among_whole_buckets(server, text):
    steady(server, name := f"steady{next(_numbers)}", int(time.time()) + 120)
    assert values(await ask(server, text.format(name))) == [[60]]
