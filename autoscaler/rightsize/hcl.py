"""The advice as `resources` blocks, to paste into jobspecs."""

from collections.abc import Iterator, Sequence

from autoscaler.config.hcl.writing import aligned, nested, quoted
from autoscaler.rightsize.views import TaskLine


def blocks(tasks: Sequence[TaskLine]) -> Iterator[str]:
    """For those that should change, with a job's tasks together."""
    changed = sorted((each for each in tasks if each.changes), key=lambda each: each.key)
    for number, task in enumerate(changed):
        yield from [""] * bool(number)
        yield from block(task)


def block(task: TaskLine) -> list[str]:
    cpu, memory = task.cpu, task.memory
    sizes = {
        "cores" if cpu.unit == "cores" else "cpu": (cpu.reserved, cpu.advice),
        "memory": (memory.reserved, memory.advice),
    }
    if most := task.memory_max:
        # Nomad refuses a job whose memory_max is below its memory.
        sizes["memory_max"] = most, max(most, memory.advice) if most > 0 else most
    width = max(len(str(new)) for _, new in sizes.values())
    texts = {
        key: str(new) if new == old else f"{new:<{width}} # was {old}"
        for key, (old, new) in sizes.items()
    }
    place = zip(("namespace", "job", "group", "task"), map(quoted, task.key), strict=True)
    return [f"# {', '.join(map(' '.join, place))}", *nested("resources", aligned(texts))]
