"""What `validate` can say about a source without reaching it."""

import pytest

from autoscaler.decide.settings import BadSetting
from autoscaler.plugins.registry import BUILT_IN

URL = "http://127.0.0.1:1"
GOOD = {
    "cloudwatch": {},
    "datadog": {},
    "http": {"address": f"{URL}/?key=1"},
    "influxdb": {"address": URL, "db": "d", "version": " 1 "},
    "instana": {"endpoint": URL},
}


@pytest.mark.parametrize(
    ("driver", "config", "message"),
    [
        ("cloudwatch", {"period": "90s"}, "period must be 1s, 5s"),
        ("cloudwatch", {"period": "0"}, "period must be 1s, 5s"),
        ("cloudwatch", {"period": "60"}, "period must be a duration"),
        ("cloudwatch", {"aws_assume_role_arn": "x"}, "aws_assume_role_arn must be like"),
        ("datadog", {"site": "https://datadoghq.eu"}, "site must be a domain"),
        ("datadog", {"dd_api_key": "a\nb"}, "dd_api_key has characters"),
        ("datadog", {"dd_api_rate_per_sec": "fast"}, "dd_api_rate_per_sec must be a number"),
        ("datadog", {"batch_queries": "some"}, "batch_queries must be"),
        ("cloudwatch", {"batch_queries": "some"}, "batch_queries must be"),
        ("datadog", {"rate_burst": "0"}, "rate_burst must be at least 1"),
        ("http", {"address": ""}, "address is required"),
        ("http", {"address": f"{URL}?a=\x01"}, "address is not a valid URL"),
        ("http", {"allow_params": "a,key"}, 'allow_params has "key", which the address sets'),
        ("http", {"rate_per_sec": "1e-9"}, "rate_per_sec must allow at least one request an hour"),
        ("influxdb", {"db": " "}, "database is required"),
        ("influxdb", {"version": "2"}, "version must be 1"),
        ("influxdb", {"username": "u"}, "username needs password or shared_secret"),
        ("influxdb", {"password": "p"}, "password needs username"),
        ("influxdb", {"shared_secret": "s"}, "shared_secret needs username"),
        (
            "influxdb",
            dict.fromkeys(("username", "password", "shared_secret"), "x"),
            "shared_secret",
        ),
        ("instana", {"endpoint": "unit.invalid"}, "endpoint must start with http"),
    ],
)
def test_a_bad_setting_names_its_key(driver, config, message):
    BUILT_IN.sources[driver].check_config(GOOD[driver])
    with pytest.raises(BadSetting, match=f"^{message}") as caught:
        BUILT_IN.sources[driver].check_config(GOOD[driver] | config)
    assert caught.value.key in BUILT_IN.sources[driver].keys


@pytest.mark.parametrize(
    ("driver", "query", "message"),
    [
        ("cloudwatch", "1" * 2049, "longer than CloudWatch's 2048"),
        ("datadog", "é" * 9000, "longer than 16 KiB"),
        ("datadog", "\ud800", "not valid Unicode"),
        ("http", "/stats", "needs a JMESPath expression"),
        ("http", "a[", "is not JMESPath"),
        ("http", "(" * 2000, "nested too deeply"),
        ("http", "a" * 2049, "longer than 2048"),
        ("http", "length(join(a, b))", r"calls join\(\), which is not available"),
        ("instana", "cpu.used", "must be a JSON object"),
        ("instana", '{"plugin": "host"}', 'needs "metrics"'),
        ("instana", '{"plugin": "host", "metrics": [1]}', 'a list of strings as its "metrics"'),
        ("instana", '{"plugin": "h", "metrics": ["m"], "rollup": true}', "a whole number"),
        ("influxdb", "SHOW USERS", "may only read"),
        ("influxdb", "SELECT a / 2 / 3 FROM m WHERE t = 'x;y'", "may only read.*several slashes"),
        ("influxdb", "SELECT a FROM /m/ WHERE t = 'into'", "may only read.*several slashes"),
        ("influxdb", "SELECT a / 2 INTO n FROM m", "the word INTO$"),
        ("influxdb", "SELECT a / 2 FROM m; DROP MEASUREMENT m", "after each ;$"),
        ("influxdb", "SELECT a FROM m WHERE t =~ /'\\'/; DROP MEASUREMENT m --'", "may only read"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_query(driver, query, message):
    with pytest.raises(BadSetting, match=message) as caught:
        BUILT_IN.sources[driver].check_query(query, instant=False)
    assert caught.value.key == "query"


@pytest.mark.parametrize("tag", ["load-into-db", "x;y"])
def test_one_division_leaves_influxdb_s_quotes_their_meaning(tag):
    query = f"SELECT sum(a)/sum(b) FROM m WHERE path = '/' AND queue = '{tag}'"
    BUILT_IN.sources["influxdb"].check_query(query.replace("path = '/' AND ", ""), instant=False)
    with pytest.raises(BadSetting, match="several slashes"):
        BUILT_IN.sources["influxdb"].check_query(query, instant=False)


@pytest.mark.parametrize("driver", ["cloudwatch", "datadog", "influxdb", "instana"])
def test_a_source_that_needs_a_window(driver):
    with pytest.raises(BadSetting, match='query_window cannot be "instant"'):
        BUILT_IN.sources[driver].check_query("q", instant=True)
