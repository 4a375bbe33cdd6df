from autoscaler.decide.policy import Check, Policy


def a_check(name="load", **details):
    defaults = {"source": "apm", "query": name, "strategy": "strategy", "strategy_config": {}}
    return Check(name=name, **(defaults | details))


def a_policy(**details):
    defaults = {
        "id": "id",
        "name": "name",
        "origin": "file",
        "type": "horizontal",
        "min": 1,
        "max": 20,
        "interval": 10.0,
        "cooldown": 300.0,
        "cooldown_on_scale_up": 60.0,
        "target": "target",
        "target_config": {},
        "checks": (a_check(),),
    }
    return Policy(**(defaults | details))
