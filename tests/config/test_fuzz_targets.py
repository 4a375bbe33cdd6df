"""The parsers' fuzz targets, on a few seeded edits of their samples."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS

WILD = [
    "",
    "0",
    "-1",
    "9" * 30,
    "1e999",
    "nan",
    "null",
    "[]",
    "{}",
    "\x00",
    "\u0660",
    *"\"'\\*/(,-#",
]


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=40)
@given(data=st.data())
def test_no_edit_of_a_good_input_crashes_its_parser(name, data):
    target = TARGETS[name]
    words = re.findall(r"\w+|\W", data.draw(st.sampled_from(target.samples)))
    edits = st.tuples(st.integers(0, len(words) - 1), st.sampled_from([*WILD, *words]))
    for index, word in data.draw(st.lists(edits, max_size=4)):
        words[index] = word
    target.run("".join(words).encode())
