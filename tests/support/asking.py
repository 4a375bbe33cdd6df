"""Asks a source as the policies of one tick do."""

import trio

from autoscaler.sdk import PluginError


async def ask_together(source, queries, seconds=7.5):
    """For each query, its series, its PluginError, or None if its time ran out."""
    answers = [None] * len(queries)

    async def ask(place, query):
        with trio.move_on_after(seconds):
            try:
                answers[place] = await source.query(query)
            except PluginError as error:
                answers[place] = error

    async with trio.open_nursery() as nursery:
        for place, query in enumerate(queries):
            nursery.start_soon(ask, place, query)
    return answers
