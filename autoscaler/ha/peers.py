"""An agent as the others know it."""

import hashlib
from collections.abc import Mapping

from attrs import frozen


@frozen(order=True)
class Peer:
    """An agent, as its locks' items name it."""

    name: str
    """Its allocation's ID, or its host's name."""
    host: str = ""
    address: str = ""
    """Empty for nomad-autoscaler and for an agent that is older than this item."""

    @classmethod
    def of(cls, items: Mapping[str, str]) -> "Peer":
        return cls(*(items.get(key, "")[:300] for key in ("holder", "host", "address")))

    @property
    def id(self) -> str:
        return hashlib.sha256(repr((self.name, self.host, self.address)).encode()).hexdigest()[:12]

    def items(self) -> dict[str, str]:
        every = {"holder": self.name, "host": self.host, "address": self.address}
        return {key: text for key, text in every.items() if text}

    def is_at(self, other: "Peer") -> bool:
        """Whether the two are one agent, or one is what a restart has made of the other."""
        return bool(self.address) and (self.host, self.address) == (other.host, other.address)

    def __str__(self) -> str:
        name = self.name or "an agent that gives no name"
        return f"{name} at {self.address}" if self.address else name
