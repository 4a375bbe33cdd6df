"""The simulated Nomad's routes by which a token finds out what it may see."""

from collections.abc import Mapping

from autoscaler.sim.wire import Response, json_reply, reply

NAMESPACES_PATH = "/v1/namespaces"
_POLICY = "of-this-token"


def answer(path: str, by_namespace: Mapping[str, str] | None) -> Response:
    """`by_namespace` holds the token's rules, which make up one policy. None if ACLs are off."""
    if by_namespace is None:
        return reply(400, "ACL support disabled")
    if path == "/v1/acl/policies":
        return json_reply([{"Name": _POLICY}] if by_namespace else [])
    if path != f"/v1/acl/policy/{_POLICY}" or not by_namespace:
        return reply(403, "Permission denied")
    rules = [
        {"Name": name, "Policy": text.partition(" ")[0]} for name, text in by_namespace.items()
    ]
    return json_reply({"Name": _POLICY, "RulesJSON": {"Namespaces": rules}})
