"""The scaling policies as they were last read from Nomad, and which of them to read again."""

from collections.abc import Iterator

import trio
from attrs import define, field

from autoscaler.config.agent import Nomad
from autoscaler.config.catalog import Catalog, ListedPolicy
from autoscaler.config.policy import PolicyDraft, job_policy_name
from autoscaler.config.rules import Rules
from autoscaler.nomad.api import PolicyStub
from autoscaler.text.sharing import shared

_AUDIT_EVERY = 120.0
_AUDITED_AT_ONCE = 20


@define
class PolicyVersion:
    """One scaling policy, as it was last fetched."""

    modify_index: int
    digest: bytes
    draft: PolicyDraft
    """As fetched, even if it is invalid and an earlier one runs."""
    owned_at: int | None = None
    """The index at which its job was seen to hold it."""
    is_suspect: bool = False
    """Its job was seen not to hold it."""


@define
class PolicyCache:
    """The scaling policies read from Nomad. It outlives reloads, so a reload fetches none."""

    catalog: Catalog = field(factory=Catalog)
    versions: dict[str, PolicyVersion] = field(factory=dict)
    """By the ID of each policy in the catalog."""
    cluster: tuple[str, str] | None = field(default=None, repr=False)
    """The address and region that last confirmed them."""
    checked_with: Nomad | None = None
    parsed_with: Rules | None = None
    index: int = 0
    """Nomad's index in the latest list."""
    matched: tuple[Nomad, tuple[int, int]] | None = None
    """The settings and the stamp of the latest list, if it left nothing to fetch."""
    doubted: set[str] = field(factory=set)
    """To be fetched again: after a restore, an index that we know can mean another version."""
    failing: dict[str, PolicyStub] = field(factory=dict)
    """Those whose last fetch failed. The one that was tried longest ago is first."""
    disabled: dict[str, PolicyStub] = field(factory=dict)
    """These are never fetched."""
    stopped: dict[tuple[str, int], bool | None] = field(factory=dict)
    """By the ID and index of each of those, whether its job is stopped, if that could be read."""
    listed_again: trio.Event = field(factory=trio.Event)
    audit_at: float | None = None
    audited_up_to: str = ""

    def listed(self) -> Iterator[ListedPolicy]:
        yield from self.catalog.listed()
        yield from map(self._as_switched_off, self.disabled.values())

    def find(self, policy_id: str) -> ListedPolicy | None:
        stub = self.disabled.get(policy_id)
        return self.catalog.find(policy_id) or (self._as_switched_off(stub) if stub else None)

    def _as_switched_off(self, stub: PolicyStub) -> ListedPolicy:
        name, stopped = (
            job_policy_name(owner_of(stub)),
            self.stopped.get((stub.id, stub.modify_index)),
        )
        return ListedPolicy(stub.id, name, "nomad", switched_off=True, job_stopped=stopped)

    def doubt(self) -> None:
        self.doubted = set(self.versions)

    def audit(self, now: float) -> None:
        """Doubt a few in turn: within one blocking query, indexes can go back and catch up."""
        if self.audit_at is not None and now >= self.audit_at:
            ids = sorted(self.versions, key=lambda key: (key <= self.audited_up_to, key))
            self.doubted.update(chosen := ids[:_AUDITED_AT_ONCE])
            self.audited_up_to = chosen[-1] if chosen else ""
        if self.audit_at is None or now >= self.audit_at:
            self.audit_at = now + _AUDIT_EVERY

    def retain(self, policy_ids: set[str]) -> None:
        if not self.versions.keys() <= policy_ids:
            self.matched = None
        self.catalog.retain(policy_ids)
        self.versions = {key: each for key, each in self.versions.items() if key in policy_ids}


def owner_of(stub: PolicyStub) -> dict[str, str]:
    owner = {**stub.target, "Namespace": namespace_of(stub)}
    return {shared(key): shared(value) for key, value in owner.items()}


def namespace_of(stub: PolicyStub) -> str:
    return stub.target.get("Namespace") or "default"
