"""The parts of Nomad's replies that we read."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import attrs
import cattrs
from attrs import Factory, frozen
from cattrs.gen import make_dict_structure_fn, override

from autoscaler.sdk import PluginError
from autoscaler.tasks import time_slices

T = TypeVar("T")
W = TypeVar("W")

_MISSHAPEN = (
    cattrs.BaseValidationError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    RecursionError,
)


def named(go_name: str, default: object) -> Any:
    """A field whose name in Nomad's JSON does not follow from ours."""
    return attrs.field(default=default, metadata={"go": go_name})


@frozen(kw_only=True)
class PolicyStub:
    """An entry in Nomad's list of scaling policies."""

    id: str
    enabled: bool
    modify_index: int
    target: dict[str, str] = Factory(dict)


@frozen(kw_only=True)
class ScalingEvent:
    """Nomad's record of one scale call."""

    time: int
    count: int | None = None
    previous_count: int = 0
    error: bool = False
    message: str = ""
    eval_id: str = ""
    create_index: int = 0
    meta: dict[str, Any] = Factory(dict)


@frozen(kw_only=True)
class GroupStatus:
    """One task group's part of a scale status."""

    desired: int
    running: int
    events: list[Any] = Factory(list)
    """Newest first, and not structured: there are up to 20, and the first is usually enough."""


@frozen(kw_only=True)
class ScaleStatus:
    """Nomad's reply about a job's counts and scaling events."""

    task_groups: dict[str, Any]
    """Not structured: a job may have thousands, and each policy wants one."""
    job_stopped: bool = False
    job_modify_index: int = 0
    """The job's ModifyIndex, which also moves when the job starts, ends or becomes stable."""


@frozen(kw_only=True)
class JobHead:
    """A job, with its groups not structured, since there may be thousands."""

    id: str = ""
    type: str = ""
    version: int = 0
    stable: bool = False
    status: str = ""
    submit_time: int = 0
    create_index: int = 0
    modify_index: int = 0
    job_modify_index: int = 0
    parent_id: str = ""
    periodic: Any = None
    parameterized_job: Any = None
    task_groups: Any = None

    @property
    def is_a_template(self) -> bool:
        """It runs nothing itself, and each of its runs is a job."""
        return self.periodic is not None or self.parameterized_job is not None


@frozen(kw_only=True)
class GroupCount:
    """A task group's name and count."""

    name: str
    count: int = 0


@frozen(kw_only=True)
class JobVersions:
    """The versions that Nomad keeps of a job, newest first."""

    versions: list[dict[str, Any]]


@frozen(kw_only=True)
class Receipt:
    """The reply to a scale call."""

    job_modify_index: int = 0
    eval_id: str = ""


class Misshapen(PluginError):
    """A reply from Nomad that is whole, but not in the expected form."""


def structure(data: object, kind: type[T], what: str) -> T:
    try:
        return _converter.structure(data, kind)
    except _MISSHAPEN as error:
        where = cattrs.transform_error(error)[0]
        raise Misshapen(f"Nomad's {what} has an unexpected form: {where}") from None


async def structure_list(data: object, kind: type[T], what: str) -> list[T]:
    """In slices, since other policies have ticks to keep."""
    if not isinstance(data, list):
        raise Misshapen(f"Nomad's {what} has an unexpected form: it is not a list")
    return await time_slices.mapped(data, lambda each: structure(each, kind, what))


def reduce_on_reading(wire: type[W], kept: type[T], reduce: Callable[[W], T]) -> None:
    """Read a field of type `kept` as Nomad's `wire`, and keep only what `reduce` makes of it."""
    _converter.register_structure_hook(
        kept, lambda data, _: reduce(_converter.structure(data, wire))
    )


def _go_name(name: str) -> str:
    words = name.split("_")
    return "".join(w.upper() if w in ("id", "cpu", "mb", "rss") else w.title() for w in words)


def _hook(kind: Any) -> Callable[[Any, Any], Any]:
    names = {f.name: f.metadata.get("go") or _go_name(f.name) for f in attrs.fields(kind)}
    renames: dict[str, Any] = {name: override(rename=go) for name, go in names.items()}
    convert = make_dict_structure_fn(kind, _converter, **renames)
    # Go writes an empty list or map as null.
    return lambda data, _: convert({k: v for k, v in data.items() if v is not None}, kind)


def _whole_number(value: object, _: type) -> int:
    if type(value) is not int or not 0 <= value < 2**64:
        raise ValueError
    return value


def _boolean(value: object, _: type) -> bool:
    if not isinstance(value, bool):
        raise ValueError
    return value


_converter = cattrs.Converter()
_converter.register_structure_hook(int, _whole_number)
_converter.register_structure_hook(bool, _boolean)
_converter.register_structure_hook(datetime, lambda text, _: datetime.fromisoformat(text))
_converter.register_structure_hook_factory(attrs.has, _hook)
