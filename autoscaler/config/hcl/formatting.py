"""HCL's `format`, whose verbs follow Go's printf."""

import re
from collections.abc import Sequence
from decimal import Decimal

from autoscaler.config.document import Value
from autoscaler.config.hcl import operations
from autoscaler.config.hcl.operations import NoValue

_VERB = re.compile(r"%([0#+ -]*+)([0-9]{0,4})(?:\.([0-9]{0,3}))?(?:\[([0-9]{1,4})\])?(.?)", re.S)
_LONGEST = 2**20


def format_values(template: str, values: Sequence[Value]) -> str:
    following = used = length = 0

    def replace(match: re.Match[str]) -> str:
        nonlocal following, used, length
        flags, width, precision, index, verb = match.groups()
        if match[0] == "%%":
            return "%"
        following = int(index) if index else following + 1
        if not 0 < following <= len(values):
            raise NoValue("there are more verbs than values; write %% for a literal %")
        used = max(used, following)
        digits = None if precision is None else int(precision or 0)
        text = _one(values[following - 1], verb, flags, int(width or 0), digits)
        if (length := length + len(text)) > _LONGEST:
            raise NoValue("the text is too long")
        return text

    text = _VERB.sub(replace, template)
    if used < len(values):
        raise NoValue("there are more values than verbs")
    return text


def _one(value: Value, verb: str, flags: str, width: int, precision: int | None) -> str:
    if verb in ("d", "b", "o", "x", "X", "f") and not (precision is not None and verb != "f"):
        if "#" not in flags:
            return _number(value, verb, flags, width, 6 if precision is None else precision)
    elif verb == "t":
        return operations.text(operations.truth(value))
    elif verb in ("s", "q"):
        text = operations.text(value)
        text = operations.characters(text)[:precision] if precision else text
        return _padded(operations.to_json(text) if verb == "q" else text, flags, width)
    elif verb == "v":
        if "#" in flags or not isinstance(value, str | Decimal):
            return _padded(operations.to_json(value), flags, width)
        return _padded(value if isinstance(value, str) else _shortest(value), flags, width)
    raise NoValue("only Nomad can evaluate one of these verbs", deferred=True)


def _number(value: Value, verb: str, flags: str, width: int, precision: int) -> str:
    sign = "+" if "+" in flags else " " if " " in flags else ""
    layout = f"<{sign}" if "-" in flags else f"{sign}0" if "0" in flags else sign
    layout += str(width or "")
    if verb != "f":
        return format(operations.whole(value), layout + verb)
    number = operations.number(value)
    # Nomad rounds the nearest binary fraction, which lies to one side of a decimal tie.
    is_tie = abs(number.scaleb(precision)) % 1 == Decimal("0.5") if abs(number) < 1e20 else False
    if is_tie and number != Decimal(float(number)):
        raise NoValue("only Nomad knows which way this number is rounded", deferred=True)
    return format(number, f"{layout}.{precision}f")


def _shortest(number: Decimal) -> str:
    if not number or -4 <= number.adjusted() < 6:
        return operations.text(number)
    exponent = number.adjusted()
    return f"{operations.text(number.scaleb(-exponent))}e{exponent:+03}"


def _padded(text: str, flags: str, width: int) -> str:
    if not width:
        return text
    pad = operations.characters(text).ljust if "-" in flags else operations.characters(text).rjust
    return pad(width, "0" if "0" in flags else " ")
