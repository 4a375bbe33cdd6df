"""Reads the pages of a reply to GetMetricData."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from autoscaler.sdk import PluginError, Point, Series
from autoscaler.sources.values import MOST_POINTS, one_line
from autoscaler.tasks import time_slices

_MOST_PAGES = 10


def limit_reached(pages: Sequence[Any]) -> str:
    """The newest points come first, so what has been read by then is still of use."""
    results = (result for page in pages for result in page.get("MetricDataResults", ()))
    if sum(len(result.get("Values", ())) for result in results) >= MOST_POINTS:
        return f"more than {MOST_POINTS:,} points"
    return f"more than {_MOST_PAGES} pages" if len(pages) >= _MOST_PAGES else ""


async def series_of(pages: Sequence[Any]) -> list[Series]:
    """The pages must hold the results of just one expression."""
    points: dict[object, list[Point]] = {}
    statuses, messages = {}, []
    for page in pages:
        messages += page.get("Messages", ())
        # A series goes on under its label on the next page, but two on one page may share a label.
        seen: Counter[str] = Counter()
        for result in page.get("MetricDataResults", ()):
            label = result.get("Label", "")
            seen[label] += 1
            times = await time_slices.mapped(result.get("Timestamps", ()), datetime.timestamp)
            pairs = list(zip(times, result.get("Values", ()), strict=False))
            found = await time_slices.mapped(pairs, Point._make)
            points.setdefault((label, seen[label]), []).extend(found)
            statuses[label, seen[label]] = result.get("StatusCode", "Complete")
            messages += result.get("Messages", ())
    faults = sorted(set(statuses.values()) - {"Complete"})
    faults += dict.fromkeys(f"{each.get('Code')}: {each.get('Value')}" for each in messages)
    if pages[-1].get("NextToken"):
        faults.append(limit_reached(pages))
    missing = f"CloudWatch reports {one_line('; '.join(faults))}" if faults else ""
    if missing and not any(points.values()):
        raise PluginError(missing)
    return [Series(points=tuple(each), missing=missing) for each in points.values() if each]
