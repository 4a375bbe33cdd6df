"""What drivers remember across reloads, such as a rate limit's count or a node that hangs."""

from collections.abc import Hashable, Mapping
from typing import TypeVar, cast

from attrs import field, frozen

T = TypeVar("T")


@frozen
class DriverState:
    """The objects that the drivers of one config keep. Each driver defines its own classes.

    A load fills a new one, and only reads that of the config in use. So a config that is rejected
    leaves no trace, and what the new config does not ask for is forgotten.
    """

    _earlier: Mapping[tuple[type, Hashable], object] = field(factory=dict, repr=False)
    _objects: dict[tuple[type, Hashable], object] = field(factory=dict, repr=False)

    def successor(self) -> "DriverState":
        return DriverState(self._objects)

    def keep(self, fresh: T, *about: Hashable) -> T:
        """The object of this class that is already kept about the same, or else `fresh`.

        Call it only while the driver is built, and leave the object as it is until the first call.
        """
        key = type(fresh), about
        return cast(T, self._objects.setdefault(key, self._earlier.get(key, fresh)))
