"""Evaluates a job author's JMESPath within a number of steps.

Counting the nodes visited is not enough: `[@, @] | [@, @] | ...` doubles a value in a few steps.
So whatever a function, a comparison or a flattening is about to work through is paid for first.
"""

from typing import Any

from jmespath import exceptions, visitor

from autoscaler.sdk import PluginError

_WORK_THROUGH_OPERANDS = ("function_expression", "comparator", "flatten")
_BYTES_PER_STEP = 32


class TooCostly(PluginError):
    """The expression needs more steps than it was given."""


def select(expression: Any, document: object, steps: int) -> object:
    """Errors quote nothing of the document, which may hold more than a job's author may see."""
    try:
        return _Metered(steps).visit(expression, document)
    except exceptions.JMESPathTypeError as error:
        wanted = " or ".join(error.expected_types)
        got = kind_of(error.current_value)
        raise PluginError(f"{error.function_name}() takes {wanted}, and got {got}") from None
    except exceptions.ArityError as error:
        raise PluginError(str(error)) from None
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise PluginError(f"the query does not fit the reply ({type(error).__name__})") from None


def kind_of(value: object) -> str:
    names: dict[type, str] = {
        dict: "an object",
        list: "an array",
        str: "a string",
        bool: "a boolean",
    }
    names |= {int: "a number", float: "a number", type(None): "null"}
    # The one kind that JSON lacks is what `&` makes.
    return names.get(type(value), "an expression")


class _Metered(visitor.TreeInterpreter):  # type: ignore[misc]
    def __init__(self, steps: int) -> None:
        super().__init__()
        self._limit = self._left = steps
        self._in_operand = False

    def visit(self, node: Any, value: object) -> object:
        self._pay(1)
        is_operand = self._in_operand
        self._in_operand = node["type"] in _WORK_THROUGH_OPERANDS and node.get("value") != "length"
        result = super().visit(node, value)
        self._in_operand = is_operand
        if is_operand:
            self._pay_for(result)
        return result

    def visit_function_expression(self, node: Any, value: object) -> object:
        arguments = [self.visit(child, value) for child in node["children"]]
        # JMESPath makes it 0, and so a misspelt name would read as no load.
        if node["value"] == "sum" and arguments == [[]]:
            return None
        return self._functions.call_function(node["value"], arguments)

    def _pay_for(self, value: object) -> None:
        waiting = [value]
        while waiting:
            each = waiting.pop()
            if isinstance(each, list | dict):
                self._pay(len(each))
                waiting += [*each, *each.values()] if isinstance(each, dict) else each
            elif isinstance(each, str):
                self._pay(len(each) // _BYTES_PER_STEP)
            elif isinstance(each, int):
                self._pay(each.bit_length() // 64)

    def _pay(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooCostly(f"the query takes more than {self._limit:,} steps on this reply")
