import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from tests.support.world import policy

PROMETHEUS_ON = "prometheus_metrics = true"


async def call(world, method, path):
    return await world.get(path, method=method)


async def scrape(world):
    text = (await call(world, "GET", "/v1/metrics?format=prometheus")).text
    families = text_string_to_metric_families(text.replace(" counter\n", " untyped\n"))
    return text, {sample.name: sample for family in families for sample in family.samples}


async def scale_once(world, *telemetry, name="web"):
    world.metrics["load"] = 3
    job = world.nomad.register(name, policy("load"))
    await world.start("telemetry {\n" + "\n".join(telemetry) + "\n}")
    await trio.sleep(10)
    return job


@pytest.mark.parametrize(
    ("method", "path", "status", "text"),
    [
        ("GET", "/v1/health", 200, ""),
        ("HEAD", "/v1/health", 405, ""),
        ("POST", "/v1/metrics", 405, "Invalid method"),
        ("GET", "/v1/metrics?format=prometheus", 415, "Prometheus is not enabled"),
        ("PUT", "/v1/agent/reload", 200, ""),
        ("POST", "/v1/agent/x/y/reload", 200, ""),
        ("GET", "/v1/agent/reload", 405, "Invalid method"),
        ("GET", "/v1/agent/other", 404, ""),
        ("GET", "/debug/pprof/", 404, "404 page not found\n"),
    ],
)
async def test_statuses(world, method, path, status, text):
    await world.start()
    reply = await call(world, method, path)
    assert (reply.status_code, reply.text) == (status, text)


async def test_health_fails_while_stopping(world):
    await world.start()
    await world.stop()
    assert (await call(world, "GET", "/v1/health")).status_code == 503


async def test_a_failed_reload_is_reported_without_the_secret(world):
    await world.start()
    world.configure("nomad {\n token = s3cret\n}")
    reply = await call(world, "PUT", "/v1/agent/reload")
    assert reply.status_code == 500
    assert "1.hcl:2: error: nomad: token" in reply.text
    assert "s3cret" not in reply.text + "".join(world.lines)


async def test_prometheus_names_and_labels(world):
    job = await scale_once(world, PROMETHEUS_ON, name='a/b@"é"\\')
    text, samples = await scrape(world)
    policy_id, target = {"policy_id": job.policy_id}, {"target_name": "nomad-target"}
    by_target = policy_id | {"plugin_name": "nomad-target"}
    expected = {
        "host_1_policy_total_num": ({}, 1),
        "host_1_policy_queue_horizontal": ({}, 0),
        "scale_evaluate_ms_count": (policy_id | target, 1),
        "scale_invoke_ms_count": (policy_id | target, 1),
        "scale_invoke_success_count": (by_target | target, 1),
        "plugin_apm_query_invoke_ms_count": (policy_id | {"plugin_name": "prometheus"}, 1),
        "plugin_strategy_run_invoke_ms_count": (policy_id | {"plugin_name": "pass-through"}, 1),
        "plugin_target_status_invoke_ms_count": (by_target, 2),
        "plugin_target_scale_invoke_ms_count": (by_target | target, 1),
        "policy_info": (
            policy_id | {"policy_name": f"default/{job.id}/app", "policy_source": "nomad"},
            1,
        ),
    }
    found = {name: samples[f"nomad_autoscaler_{name}"][1:3] for name in expected}
    assert found == expected
    assert "# TYPE nomad_autoscaler_scale_invoke_success_count counter\n" in text


async def test_the_hostname_can_be_a_label(world):
    await scale_once(world, PROMETHEUS_ON, "enable_hostname_label = true")
    _, samples = await scrape(world)
    assert samples["nomad_autoscaler_policy_total_num"].labels == {"host": "host-1"}


async def test_idle_series_expire(world):
    await scale_once(world, PROMETHEUS_ON, 'prometheus_retention_time = "1m"')
    await trio.sleep(100)
    _, samples = await scrape(world)
    assert "nomad_autoscaler_scale_invoke_success_count" not in samples
    assert "nomad_autoscaler_scale_evaluate_ms_count" in samples


async def test_json_shows_the_last_finished_bucket(world):
    await scale_once(world, "disable_hostname = true")
    for seconds in (0.001, 0.003):
        world.agent.state.metrics.time("test", seconds, {"label": "x"})
    body = (await call(world, "GET", "/v1/metrics")).json()
    assert body["Timestamp"] == "2027-01-15 08:00:00 +0000 UTC"
    assert {"Name": "nomad-autoscaler.policy.total_num", "Value": 1, "Labels": {}} in body["Gauges"]
    assert [(c["Name"], c["Rate"]) for c in body["Counters"]] == [
        ("nomad-autoscaler.scale.invoke.success_count", 0.1)
    ]
    await trio.sleep(10)
    body = (await call(world, "GET", "/v1/metrics?format=other")).json()
    assert body["Counters"] == body["Points"] == body["PrecisionGauges"] == []
    assert body["Samples"][-1] == {
        "Name": "nomad-autoscaler.test",
        "Labels": {"label": "x"},
        **{"Count": 2, "Sum": 4, "Rate": 0.4, "Min": 1, "Max": 3, "Mean": 2},
        "Stddev": pytest.approx(2**0.5),
    }
