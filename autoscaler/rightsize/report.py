"""The findings as one web page that needs nothing else."""

from collections.abc import Iterator
from html import escape
from importlib import resources

from autoscaler.api import pages
from autoscaler.decide.sizing.values import Resource
from autoscaler.rightsize import hcl, wording
from autoscaler.rightsize.views import Findings, ResourceLine, TaskLine, Total

_TITLE = "Task sizes"
_TITLES = {Resource.MEMORY: "Memory", Resource.CPU: "CPU"}


def render(found: Findings) -> str:
    own = resources.files("autoscaler.rightsize")
    style, script = ((own / f"report.{each}").read_text(encoding="utf-8") for each in ("css", "js"))
    warnings = [*(("failed", e) for e in found.gaps), *(("fault", e) for e in found.notes)]
    body = [
        f'<header><h1>{_TITLE}</h1><p class="quiet">{escape(wording.heading(found))}</p>',
        *(f'<p class="warning {tone}">{escape(wording.sentence(e))}</p>' for tone, e in warnings),
        '</header><section><dl class="figures">',
        *_figures(found),
        '</dl></section><section id="tasks"><div class="title"><h2>Tasks</h2>',
        '<span class="key"><i class="load"></i>peak use</span>',
        '<span class="key"><i class="track"></i>reserved</span>',
        '<span class="key"><i class="advice"></i>advice</span></div>',
        "<noscript>The charts need JavaScript.</noscript>",
        *(part for task in found.tasks for part in _task(task)),
        *(() if found.tasks or found.gaps else [f"<p>{wording.NOTHING}</p>"]),
        "</section>",
    ]
    return pages.report(_TITLE, style, script, body, _data(found))


def _figures(found: Findings) -> Iterator[str]:
    totals = found.totals

    def freed(total: Total, unit: str) -> tuple[str, str]:
        grows = f"; growth takes {total.added:,}" if total.added else ""
        return f"{total.freed:,} {unit}", f"{wording.share(total)} of {total.reserved:,}{grows}"

    figures = {
        "At risk": (f"{totals.at_risk:,}", "of a memory kill"),
        "To change": (f"{totals.to_change:,}", f"of {wording.counted(totals.tasks, 'task')}"),
        "Memory freed": freed(totals.memory, "MB"),
        "CPU freed": freed(totals.cpu, "MHz"),
    }
    if (amount := totals.monthly_saving) is not None:
        figures["Saving a month"] = f"{amount:,.2f}", "once the cluster has shrunk to match"
    for label, (value, note) in figures.items():
        yield f"<div><dt>{label}</dt><dd>{value}<small>{note}</small></dd></div>"


def _task(task: TaskLine) -> Iterator[str]:
    about = [wording.counted(task.allocations, "allocation")]
    if amount := task.monthly_saving:
        about.append(f"{'saves' if amount > 0 else 'costs'} {wording.money(abs(amount))} a month")
    risk = f' <span class="tag failed">{wording.risk(task)}</span>' * task.at_risk
    yield f"<details><summary><span><b>{escape(task.name)}</b>{risk}"
    yield f"<small>{', '.join(about)}</small></span>"
    yield from (_size(resource, line) for resource, line in task.resources.items())
    yield '</summary><div class="pair">'
    for resource, line in task.resources.items():
        _, typical, peak, _, confidence, saving = wording.cells(line, resource)
        yield (
            f"<div><p><b>{_TITLES[resource]}.</b> {escape(wording.sentence(wording.why(line)))}"
            f"<small>Typical {typical}, peak {peak}, confidence {confidence}, saving {saving}"
            "</small></p></div>"
        )
    yield "</div>"
    if task.changes:
        yield '<pre tabindex="0">' + escape("\n".join(hcl.block(task))) + "</pre>"
    yield "</details>"


def _size(resource: Resource, line: ResourceLine) -> str:
    """Its bar is drawn by attributes, since the page's policy allows no inline style."""
    whole = max(line.reserved, line.advice, line.peak or 0, 1)
    reserved, peak, advice = (
        f"{98 * each / whole:.1f}" for each in (line.reserved, line.peak or 0, line.advice)
    )
    change = f"{line.reserved:,} → " * line.changes
    return (
        f"<span>{_TITLES[resource]} {change}{'<b>' * line.changes}"
        f"{wording.amount(line.advice, line.unit)}{'</b>' * line.changes}"
        '<svg viewBox="0 0 100 12" preserveAspectRatio="none" aria-hidden="true">'
        f'<rect class="track" y="2" height="8" width="{reserved}"/>'
        f'<rect class="load" y="2" height="8" width="{peak}"/>'
        f'<rect class="advice" x="{advice}" height="12" width="0.8"/></svg></span>'
    )


def _data(found: Findings) -> dict[str, object]:
    def charts(task: TaskLine) -> Iterator[dict[str, object]]:
        for resource, line in task.resources.items() if task.key in found.charts else ():
            chart = found.charts[task.key][resource]
            yield {
                "title": f"{_TITLES[resource]}, in {line.unit}",
                "advice": line.advice,
                "use": chart.use,
                "reserved": chart.reserved,
                "kills": [round(min(each, found.until) - found.since) for each in chart.kills],
            }

    tasks = [list(charts(each)) for each in found.tasks]
    return {"origin": found.since, "end": found.until - found.since, "tasks": tasks}
