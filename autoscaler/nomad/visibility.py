"""Whether a token sees all of a cluster's work. Nomad refuses no list: it just shows less."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from attrs import Factory, frozen

from autoscaler.net.http import segment
from autoscaler.nomad import api
from autoscaler.nomad.client import READS, NomadClient, NomadError, capability
from autoscaler.nomad.nodes import retried
from autoscaler.tasks.concurrency import for_each

T = TypeVar("T")

_AT_ONCE = 4
_FEW = 5
# Stands for what a wildcard matches, so that no rule names the result.
_ANY = "0-no-such-namespace-0"
_WILDCARD = 'namespace "*" { capabilities = ["read-job"] }'


@frozen(kw_only=True)
class Visibility:
    """How much of a cluster's work a token can see. With no field set, it sees everything."""

    lacks: str = ""
    """A right without which it certainly misses a namespace."""
    no_wildcard: bool = False
    rules_unread: bool = False
    """A rule of its own may deny it a namespace, which it would then not even see listed."""

    @property
    def blind_spot(self) -> str:
        if self.lacks:
            return f"the token cannot see all work; it needs {self.lacks}"
        return f"the token may not see all work; it needs {_WILDCARD}" if self.no_wildcard else ""

    @property
    def doubt(self) -> str:
        """Empty only if it is known to see everything."""
        unread = "the token may not read its own ACL policies, which could deny it a namespace"
        return self.blind_spot or (unread if self.rules_unread else "")


@frozen(kw_only=True)
class _Named:
    name: str


@frozen(kw_only=True)
class _Rules:
    namespaces: tuple[_Named, ...] = ()


@frozen(kw_only=True)
class _Policy:
    rules: _Rules = api.named("RulesJSON", Factory(_Rules))


@frozen(kw_only=True)
class _Token:
    type: str = ""


async def visibility_of(client: NomadClient) -> Visibility:
    """A rule for one namespace replaces the wildcard's, so each that has one is tried."""
    policies = await _get(client, "/v1/acl/policies", list[_Named])
    if isinstance(policies, str) and "ACL support disabled" in policies:
        return Visibility()
    names = None if isinstance(policies, str) else await _named_in(policies, client)
    if rules_unread := names is None:
        # As an older Nomad answers a workload identity.
        listed = await _get(client, "/v1/namespaces", list[_Named])
        names = set() if isinstance(listed, str) else {each.name for each in listed}
    denied = await _denied(client, {"*", "default", *(names or ())})
    lacking = min(denied - {"*"}, default="")
    return Visibility(
        lacks=lacking and capability("read-job", lacking),
        no_wildcard="*" in denied,
        rules_unread=rules_unread,
    )


async def _named_in(policies: Sequence[_Named], client: NomadClient) -> set[str] | None:
    """The namespaces that they have rules for. None if one cannot be read."""
    # A management token is shown every policy, and any other token only its own.
    many = len(policies) > _FEW
    if many and await _get(client, "/v1/acl/token/self", _Token) == _Token(type="management"):
        return set()
    found: list[_Policy | str] = []

    async def read(policy: _Named) -> None:
        found.append(await _get(client, f"/v1/acl/policy/{segment(policy.name)}", _Policy))

    await for_each(policies, _AT_ONCE, read)
    rules = [each.rules for each in found if not isinstance(each, str)]
    names = {namespace.name for each in rules for namespace in each.namespaces}
    return names if len(rules) == len(found) else None


async def _denied(client: NomadClient, names: Collection[str]) -> set[str]:
    denied = set()

    async def probe(name: str) -> None:
        if not await _reads(client, name.replace("*", _ANY)):
            denied.add(name)

    await for_each(sorted(names), _AT_ONCE, probe)
    return denied


async def _reads(client: NomadClient, namespace: str) -> bool:
    path, params = "/v1/evaluations", {"per_page": "1"}
    try:
        await retried(lambda: client.send("GET", path, namespace, READS, params, needs=""))
    except NomadError as error:
        if error.status == 403:
            return False
        raise
    return True


async def _get(client: NomadClient, path: str, kind: type[T]) -> T | str:
    """The reply, or Nomad's words if it refuses."""
    try:
        reply = await retried(lambda: client.send("GET", path, "default", READS, needs=""))
    except NomadError as error:
        if error.status in (400, 401, 403, 404):
            return error.said
        raise
    return api.structure(reply.json(), kind, f"reply to {path}")
