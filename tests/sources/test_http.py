import contextlib
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.sdk import PluginError, Point, Query
from autoscaler.sources.http import source as http
from autoscaler.sources.http.selecting import TooCostly, select
from autoscaler.sources.http.settings import parse_query
from tests.support.fake_server import FakeServer, values

DOCUMENT = {
    "depth": 7,
    "idle": 0,
    "text": "2.5",
    "up": True,
    "password": "hunter2",
    "queues": [{"name": "a", "n": 1}, {"name": "b", "n": 2}, {"name": "c", "n": None}],
}
OPEN = {"allow_paths": "true", "allow_params": "name, vhost"}
DOUBLED = "[@, @] | " * 60


class Stats(FakeServer):
    def answer(self, request):
        return 200, DOCUMENT


@pytest.fixture
def fake():
    fake = Stats()
    with fake.on_loopback() as fake.address:
        yield fake


@pytest.fixture
async def ask(fake, kit):
    async def ask(text, below="/api", **config):
        source = http.connect({"address": fake.address + below} | config, kit)
        return await source.query(Query(text=text, start=40, end=100))

    return ask


async def test_the_address_and_headers_are_the_configs(fake, ask):
    login = {"basic_auth_user": "a", "basic_auth_password": "b", "header_X-Org": "7"}
    [series] = await ask("depth", "/stats/?format=json&x=a%26b", **login)
    assert series.points == (Point(100, 7),)
    [request] = fake.requests
    assert (request.method, request.path) == ("GET", "/stats/")
    assert request.params == {"format": "json", "x": "a&b"}
    assert (request.headers["Authorization"], request.headers["X-Org"]) == ("Basic YTpi", "7")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("idle", [[0]]),
        ("text", [[2.5]]),
        ("absent", []),
        ("queues[?name == 'b'].n", [[2]]),
        ("queues[].n", [[1], [2]]),
        ("sum(queues[].n)", [[3]]),
        ("length(queues[:2])", [[2]]),
        ("length(queues[].typo)", [[0]]),
        ("max_by(queues[?n], &n).n", [[2]]),
        ("sum(queues[?name == 'typo'].n)", []),
        ("sum(queues[?name == 'typo'].n) || `0`", [[0]]),
    ],
)
async def test_what_a_query_selects(ask, text, expected):
    assert values(await ask(text)) == expected


@pytest.mark.parametrize(
    ("text", "answer", "message"),
    [
        ("up", None, "selects a boolean, not a number"),
        ("password", None, "selects a string, not a number"),
        ("@", None, "selects an object"),
        ("&depth", None, "selects an expression, not a number"),
        ("length(depth)", None, "and got a number"),
        ("abs(password)", None, r"abs\(\) takes number, and got a string"),
        ("abs(depth, depth)", None, "Expected 1 argument"),
        ("queues[?name > `1`]", None, "does not fit the reply"),
        ("@", (200, "hunter2"), "did not answer in JSON"),
        ("@", (500, "hunter2"), "answered 500"),
        ("@", (307, "hunter2", {"Location": "/other"}), "redirects are not followed"),
        ("@", (429, "hunter2"), "is rate limiting"),
        ("@", (200, [1] * 1001), "selects 1001 values"),
        ("@", (200, " " * 2**22 + "1"), "larger than 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_errors_quote_nothing_of_the_reply(fake, ask, text, answer, message):
    fake.scripted += [answer] if answer else []
    with pytest.raises(PluginError, match=message) as caught:
        await ask(text)
    assert "hunter2" not in str(caught.value)
    assert len(fake.requests) == 1


@pytest.mark.parametrize(
    ("place", "path", "params"),
    [
        ("/queues/%2F/é", "/api/queues/%2F/%C3%A9", {}),
        ("/@127.0.0.1:1/a#b/", "/api/@127.0.0.1:1/a%23b/", {}),
        ("?name=a%26key%3D2;key=3&vhost=", "/api", {"name": "a&key=2;key=3", "vhost": ""}),
    ],
)
async def test_an_allowed_path_and_parameters(fake, ask, place, path, params):
    assert values(await ask(f"{place} depth", "/api?key=1", **OPEN)) == [[7]]
    assert (fake.requests[0].path, fake.requests[0].params) == (path, {"key": "1"} | params)


@pytest.mark.parametrize(
    ("place", "config", "message"),
    [
        ("/queues", {}, "does not set allow_paths"),
        ("?name=a", {}, "'name' is not in the source's allow_params"),
        ("?name=a&_method=DELETE", OPEN, "'_method' is not in"),
        ("http://127.0.0.1:1/", OPEN, "is not JMESPath"),
        *(
            (path, OPEN, "must stay below the address")
            for path in (
                *("/..", "/a/../../b", "/%2e%2E/b", "/a%2F..%2F..", "/%252e%252e/", "/.;/b"),
                *("//127.0.0.1:1/", "/a\\b", "/%c0%ae%c0%ae/", "/\uff0e\uff0e/", "/.%09./", "/%00"),
            )
        ),
    ],
)
async def test_nothing_else_is_fetched(fake, ask, place, config, message):
    with pytest.raises(PluginError, match=message):
        await ask(f"{place} depth", **config)
    assert fake.requests == []


@pytest.mark.parametrize(
    "text",
    [
        DOUBLED + "to_string(@)",
        f"({DOUBLED} @) == ({DOUBLED} @)",
        DOUBLED + "@" + "[]" * 60,
        DOUBLED + "@" + "[*]" * 60,
        "to_string([@, @]) | " * 60 + "length(@)",
        f"sort_by(queues, &to_string({DOUBLED} @))",
    ],
    ids=["function", "comparison", "flatten", "projection", "strings", "key"],
)
def test_an_expression_that_explodes_is_stopped(text):
    with pytest.raises(TooCostly):
        select(parse_query(text).expression, DOCUMENT, 10_000)


async def test_only_a_costly_query_leaves_the_event_loop(fake, ask, monkeypatch):
    threads = []

    def watched(*arguments):
        threads.append(threading.current_thread() is threading.main_thread())
        return select(*arguments)

    monkeypatch.setattr(http, "select", watched)
    fake.scripted += [(200, [{"n": 2}] * 20_000)] * 2
    assert values(await ask("length(@)")) == [[20_000]]
    assert values(await ask("sum([].n)")) == [[40_000]]
    assert threads == [True, True, False]
    with pytest.raises(PluginError, match="more than 500,000 steps"):
        await ask(DOUBLED + "to_string(@)")


_LEAVES = st.sampled_from(["@", "queues", "depth", "text", "up", "*", "`1e999`", "`[]`", "&n", "("])
_FORMS = ["{}.{}", "{} | {}", "{} < {}", "{}[?{}]", "[{}, {}][]", "{}[::0] || {}", "{}({})"]
_FORMS += [f"{name}({{}}, {{}})" for name in ("merge", "sort_by", "min_by", "map", "contains")]
_FORMS += [f"{name}({{}})" for name in ("ceil", "avg", "to_number", "to_string", "type", "sort")]


@given(st.recursive(_LEAVES, lambda e: st.builds(str.format, st.sampled_from(_FORMS), e, e)))
def test_any_expression_fails_only_with_a_plugin_error(text):
    with contextlib.suppress(PluginError):
        select(parse_query(text).expression, DOCUMENT, 10_000)
