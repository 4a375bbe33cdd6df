"""Whether a node's devices suit a task. How many are free is counted with the other resources."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.nodes.placement import operators
from autoscaler.nodes.placement.resources import device_name
from autoscaler.nomad.jobspec_api import Constraint, DeviceRequest
from autoscaler.nomad.node_api import Device

_QUANTITY = re.compile(r"(-?[0-9]{1,18}(?:\.[0-9]{1,18})?) *([A-Za-z/]*)")
_UNIT = re.compile(r"(?:([kKMGTPE])(i?)|(m))?(B|B/s|Hz|W|)")


class _Quantity(NamedTuple):
    amount: float
    unit: str


def suit(devices: Sequence[Device], request: DeviceRequest) -> bool | None:
    of_the_type = [each for each in devices if each.type == device_name(request.name)[1]]
    verdicts = {_suits(each, request) for each in of_the_type}
    if verdicts <= {False}:
        return False
    # Free devices are counted by type, which says nothing of one model among several.
    certain = verdicts == {True} and (len(of_the_type) == 1 or request.count == 1)
    return True if certain else None


def _suits(device: Device, request: DeviceRequest) -> bool | None:
    vendor, _, model = device_name(request.name)
    # A device that the config states may lack these, and always lacks attributes.
    names = ((vendor, device.vendor), (model, device.name))
    verdicts = {asked == has if has else None for asked, has in names if asked}
    verdicts |= {_meets(device, each) for each in request.constraints}
    return False if False in verdicts else None if None in verdicts else True


def _meets(device: Device, constraint: Constraint) -> bool | None:
    left, right = (_value(device, text) for text in (constraint.left, constraint.right))
    operand = constraint.operand
    if left is None or right is None:
        return operators.holds(left, operand, right) if device.attributes else None
    if operand not in (*operators.EQUAL, *operators.UNEQUAL, *operators.ORDER):
        # An allocation is given particular instances, and these may be taken.
        return None if "${device.ids}" in constraint.left else operators.holds(left, operand, right)
    first, second = _quantity(left), _quantity(right)
    if first is None and second is None:
        return operators.holds(left, operand, right)
    if first is None or second is None or first.unit != second.unit:
        return None
    return operators.holds(f"{first.amount:f}", operand, f"{second.amount:f}")


def _value(device: Device, text: str) -> str | None:
    if not text.startswith("${"):
        return text
    own = {
        "vendor": device.vendor,
        "type": device.type,
        "model": device.name,
        "ids": ",".join(each.id for each in device.instances),
    }
    key = text.removeprefix("${device.").removesuffix("}")
    if not key.startswith("attr."):
        return own.get(key) or None
    if (found := device.attributes.get(key.removeprefix("attr."))) is None:
        return None
    if found.flag is not None:
        return str(found.flag).lower()
    number = found.fraction if found.whole is None else found.whole
    return found.text if number is None else f"{number:f} {found.unit}"


def _quantity(text: str) -> _Quantity | None:
    number = _QUANTITY.fullmatch(text.strip())
    if not number or not (unit := _UNIT.fullmatch(number[2])):
        return None
    power = -1 if unit[3] else "KMGTPE".index(unit[1].upper()) + 1 if unit[1] else 0
    return _Quantity(float(number[1]) * (1024 if unit[2] else 1000) ** power, unit[4])
