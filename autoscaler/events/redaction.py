"""Remembers the secrets to keep out of text that others wrote, such as a proxy's error page."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from autoscaler.text.masking import LONG, HeaderValue, Secret, mask

Redact = Callable[[str, str | None], str]
"""Masks the secrets in a text, given the ID of the policy that it is about."""

ANY_POLICY = "*"
# A write in flight may still fail with the secrets of a config that has been replaced.
_CONFIGS_REMEMBERED = 16


class Redactor:
    """Masks the secrets that it has been told of, in any text that leaves the agent."""

    def __init__(self) -> None:
        self._recent: deque[frozenset[str | HeaderValue]] = deque(maxlen=_CONFIGS_REMEMBERED)
        self._of_configs: Sequence[Secret | HeaderValue] = ()
        self._of_policies: dict[str, Mapping[str, Secret]] = {}

    def learn(self, secrets: Iterable[str | HeaderValue]) -> None:
        found = frozenset(secrets) - {""}
        if not found or (self._recent and self._recent[-1] == found):
            return
        self._recent.append(found)
        known = frozenset().union(*self._recent)
        self._of_configs = [Secret.of(each) if isinstance(each, str) else each for each in known]

    def learn_of_policy(
        self, policy_id: str, secrets: Sequence[str], running: Collection[str]
    ) -> None:
        """These are kept apart, so that a job's author cannot blank out what is said of others."""
        known = self._of_policies
        if len(known) > 2 * len(running) + 100:
            known = self._of_policies = {key: known[key] for key in known if key in running}
        if secrets:
            # The earlier version's may still turn up in a write's error.
            earlier = known.get(policy_id, {})
            kept = list(dict.fromkeys([*secrets, *earlier]))[: 2 * len(secrets)]
            known[policy_id] = {each: earlier.get(each) or Secret.of(each) for each in kept}

    def __call__(self, text: str, policy_id: str | None = None) -> str:
        """With an ID or ANY_POLICY, also mask the secrets of that policy or of all."""
        if policy_id == ANY_POLICY:
            every = (each.items() for each in self._of_policies.values())
            more = [secret for each in every for value, secret in each if len(value) >= LONG]
        else:
            more = list(self._of_policies.get(policy_id or "", {}).values())
        return mask(text, [*self._of_configs, *more] if more else self._of_configs)

    def within(self, value: Any, policy_id: str | None = None) -> Any:
        """Mask a string, or each one in a value that is about to become JSON."""
        if isinstance(value, str):
            return self(value, policy_id)
        if isinstance(value, Mapping):
            return {self.within(k, policy_id): self.within(v, policy_id) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.within(each, policy_id) for each in value]
        return value
