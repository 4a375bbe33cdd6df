import json

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.tasks import time_slices

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=25,
)


def in_slices_of(size, text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time_slices, "JSON_AT_ONCE", size)
        return trio.run(time_slices.decode_json, text)


def outcome(decode, *arguments):
    try:
        return json.dumps(decode(*arguments))
    except ValueError:
        return "refused"


@pytest.mark.slow
@given(VALUES, st.integers(1, 40), st.sampled_from([None, 1]))
def test_it_decodes_as_json_does_wherever_the_slices_fall(value, size, indent):
    assert in_slices_of(size, json.dumps(value, indent=indent)) == value


@pytest.mark.slow
@given(VALUES, st.integers(1, 20), st.integers(0, 200), st.sampled_from(["", *',:[]{}"1 ']))
def test_and_refuses_what_json_refuses(value, size, place, instead):
    text = json.dumps(value)
    place %= len(text)
    text = text[:place] + instead + text[place + 1 :]
    assert outcome(in_slices_of, size, text) == outcome(json.loads, text)


@pytest.mark.slow
@pytest.mark.parametrize("item", ["0", '""', "[]", '{"a":[1,"2"]}', "[" + "0," * 99_999 + "0]"])
async def test_others_run_between_the_slices(item, nursery):
    turns = 0

    async def other():
        nonlocal turns
        while True:
            await trio.lowlevel.checkpoint()
            turns += 1

    nursery.start_soon(other)
    count = 4 * time_slices.JSON_AT_ONCE // (len(item) + 1)
    assert len(await time_slices.decode_json(f"[{','.join([item] * count)}]")) == count
    assert turns >= 4


async def test_endless_nesting_is_refused():
    with pytest.raises((ValueError, RecursionError)):
        await time_slices.decode_json("[" * 2**20)


async def test_a_list_is_converted_item_by_item():
    assert await time_slices.decode_list(" [[1], [2, 3], []] ", len) == [1, 2, 0]


@pytest.mark.parametrize("text", ["", "null", "{}", "[[1]", "[[1]] 2", "[[1] [2]]"])
async def test_what_is_no_whole_list_is_refused(text):
    with pytest.raises(ValueError, match=r"missing|more after"):
        await time_slices.decode_list(text, len)
