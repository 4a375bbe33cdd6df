"""A secret is found however a server has rewritten it, and other text is left alone."""

import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.text.masking import HeaderValue, mask, mask_values
from autoscaler.text.truncation import cut

SECRET = "Zq9/x+<&>\"'\\é😀 \t Kp7%41\\n=="


def as_go_writes_json(text):
    text = json.dumps(text, ensure_ascii=False)[1:-1]
    return text.translate({ord(sign): f"\\u{ord(sign):04x}" for sign in "<>&"})


REWRITES = {
    "as it is": str,
    "JSON": lambda text: json.dumps(text)[1:-1],
    "PHP's JSON": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "Go's JSON": as_go_writes_json,
    "repr": lambda text: repr(text)[1:-1],
    "ascii": lambda text: ascii(text)[1:-1],
    "repr of bytes": lambda text: repr(text.encode())[2:-1],
    "a path": quote,
    "a form": quote_plus,
    "HTML": html.escape,
    "Go's HTML": lambda text: text.translate({ord(c): f"&#{ord(c)};" for c in "\"'+<>&"}),
    "one line": lambda text: " ".join(text.split()),
}


@pytest.mark.parametrize("first", REWRITES)
def test_a_secret_is_masked_under_any_two_rewrites(first):
    for name, second in REWRITES.items():
        echo = second(REWRITES[first](SECRET))
        assert mask_values(f"a%20b: {echo}, c\\n", [SECRET]) == "a%20b: [redacted], c\\n", name


@given(
    st.text("aB3/+=<&\"'\\%é u;#", max_size=20).map("Zq9x{}Kp7y".format),
    st.sampled_from(list(REWRITES.values())),
)
def test_any_secret_is_masked(secret, rewrite):
    assert mask_values(f"key {rewrite(secret)} is bad", [secret]) == "key [redacted] is bad"


@pytest.mark.parametrize("rewrite", [str, quote_plus, html.escape, as_go_writes_json])
@pytest.mark.parametrize(("ending", "least"), [("...", 4), (" ...", 4), ("", 8)])
def test_a_secret_that_is_cut_anywhere_is_masked(rewrite, ending, least):
    secret = "Zq9x7Kp2/a+b<c=Lm4&Rt8"
    for length in range(least, len(echo := rewrite(secret))):
        assert mask_values(f"got {echo[:length]}{ending}", [secret]) == f"got [redacted]{ending}"


def test_a_passphrase_that_is_cut_between_words_is_masked():
    excerpt = cut("got open sesame street", 18)
    assert mask_values(excerpt, ["open sesame street"]) == "got [redacted] ..."


@pytest.mark.parametrize(
    "text", ["default/web/production", "production is down", "latest", "100% of a+b &amp; \\n", ""]
)
def test_other_text_is_left_alone(text):
    assert mask_values(text, ["production-Zq9x", "test", "%20+", " ", None]) == text


@given(st.text("\\%&#;uUxd08cfF+ .a"))
def test_no_text_is_changed_or_fails_for_its_escapes(text):
    assert mask_values(text, ["Zq9x7Kp2"]) == text


def test_secrets_that_overlap_leave_nothing_of_either():
    assert mask_values("<abcdefghijkl>", ["abcdefgh", "efghijkl"]) == "<[redacted]>"


def test_a_secret_that_is_repeated_without_end_takes_the_rest_with_it():
    masked = mask_values("Zq9x7Kp2," * 5000, ["Zq9x7Kp2"])
    assert masked == "[redacted]," * 100 + "[redacted]"


@pytest.mark.parametrize(
    "echo", ["X-Team: {}", '"x-team": ["{}"]', "HTTP_X_TEAM={}", '\\"X-Team\\":\\"{}\\"']
)
def test_an_ordinary_value_is_masked_only_after_its_headers_name(echo):
    text = f"1 of 1 failed: {echo}"
    assert mask(text.format(1), [HeaderValue("X-Team", "1")]) == text.format("[redacted]")
