"""Which of the user's variables and locals to change, so that a policy gets its tuned values."""

from collections.abc import Iterator, Sequence

from attrs import frozen

from autoscaler.config.document import Expression
from autoscaler.config.hcl.writing import literal
from autoscaler.decide.policy import Policy
from autoscaler.tune.blocks import Block
from autoscaler.tune.hcl import as_block
from autoscaler.tune.subject import TunedPolicy


@frozen(kw_only=True)
class Use:
    """A setting whose value the user computes."""

    setting: str
    expression: Expression
    value: str | None
    """The tuned value as HCL. None leaves the setting out."""
    is_changed: bool


@frozen
class VariableChange:
    """A tuned setting that was computed from variables or locals."""

    use: Use
    conflicts: Sequence[str]
    """The policy's other settings that would get a wrong value if those changed."""

    def __str__(self) -> str:
        use, written = self.use, self.use.expression
        if use.value is None:
            return f"Leave {use.setting} out; it was {written.brief}."
        if self.conflicts:
            shared = f"{' and '.join(written.inputs)} also decides {', '.join(self.conflicts)}"
            return f"Give {use.setting} a variable of its own, set to {use.value}: {shared}."
        if written.inputs == (written.text,):
            return f"Set {written.text} to {use.value}, for {use.setting}."
        inputs = " or ".join(written.inputs)
        return f"Change {inputs} so that {written.brief} is {use.value}, for {use.setting}."

    def as_json(self) -> dict[str, object]:
        """A public format."""
        return {
            "setting": self.use.setting,
            "expression": self.use.expression.text,
            "variables": list(self.use.expression.inputs),
            "value_hcl": self.use.value,
            "conflicts": list(self.conflicts),
        }


def changes_for(subject: TunedPolicy, policy: Policy) -> list[VariableChange]:
    uses = list(_uses(as_block(subject, policy), as_block(subject, subject.policy), ()))

    def conflicts(use: Use) -> Iterator[str]:
        for other in uses:
            agrees = (other.expression.text, other.value) == (use.expression.text, use.value)
            if not agrees and set(other.expression.inputs) & set(use.expression.inputs):
                yield other.setting

    changed = (use for use in uses if use.is_changed and use.expression.inputs)
    return [VariableChange(use, list(conflicts(use))) for use in changed]


def _uses(tuned: Block, written: Block, path: Sequence[str]) -> Iterator[Use]:
    for key, expression in tuned.expressions.items():
        value = tuned.keys[key]
        yield Use(
            setting=" > ".join((*path, key)),
            expression=expression,
            value=None if value is None else literal(value),
            is_changed=value != written.keys[key],
        )
    for child, before in zip(tuned.children, written.children, strict=True):
        # These would only lengthen every name.
        is_obvious = child.head.split()[0] in ("policy", "behavior", "strategy")
        yield from _uses(child, before, path if is_obvious else (*path, child.head))
