"""The HCL and JSON readers."""

import json
import os
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.config.document import Body, Unknown
from autoscaler.config.files import MAX_FILE_BYTES, parse_document, read_document
from autoscaler.config.problems import UnreadableFile


def plain(value):
    if isinstance(value, Body):
        return {item.key: plain(item.value) for item in value.items}
    return [plain(each) for each in value] if isinstance(value, tuple) else value


def read(text, name="f.hcl"):
    return parse_document(text if isinstance(text, bytes) else text.encode(), name)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (r'"a\n\"\\\u00e9\U0001F600"', 'a\n"\\é😀'),
        ('"$${x"', "${x"),
        ('"%%{x} $x 100% $$"', "%{x} $x 100% $$"),
        ('"# no /* comment */ // here"', "# no /* comment */ // here"),
        ("/* c */ 1 # c", 1),
        ("[ # c\n 1, // c\n 2, /* c\n */ ]", [1, 2]),
        ("1e3", 1000),
        ("0.1 + 0.2", Decimal("0.3")),
        ("5-3 - -2 * (1 +\n 1) % 3", 3),
        ('"2" * 60', 120),
        ('1 < 2 && !(1 == "1") ? "yes" : nope', "yes"),
        ('"${1 + 1}"', 2),
        ('"a${1 + 1}b${"c${true}"}"', "a2bctrue"),
        ('"a ${~ 1 ~} b"', "a1b"),
        ('"%{ for i, x in [7, 8] }%{ if i > 0 },%{ else }>%{ endif }${x}%{ endfor }"', ">7,8"),
        ("[for x in [1, 2, 3] : x * 2 if x != 2]", [2, 6]),
        ('{\n for k, v in { b = 1, a = 1 } :\n "n${v}" => k...\n}', {"n1": ["a", "b"]}),
        (
            '{ a-b = 1, "c d": 2\n in = 3\n ("e") = null, été = 4 }',
            {"a-b": 1, "c d": 2, "in": 3, "e": None, "été": 4},
        ),
        ("{ a = [[1, 2]] }.a[0].1", 2),
        ("[{ a = 1 }, { a = 2 }][*].a", [1, 2]),
        ('jsonencode({ b = [1.50, true], a = "<" })', r'{"a":"\u003c","b":[1.5,true]}'),
        ('<<_E\n a\\n "b" # c\n$${x} ${"}"}\n_E', ' a\\n "b" # c\n${x} }\n'),
        ("<<-E\n    a\n\n      b\n    E", "a\n\n  b\n"),
        ("<<E\nE", ""),
        ("[<<E\nEE\nE\n, 1]", ["EE\n", 1]),
    ],
)
def test_values(expression, value):
    assert plain(read(f"key = {expression}\nnext = 1")) == {"key": value, "next": 1}


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        (r'"\."', "invalid escape"),
        (r'"\ud800"', "invalid escape"),
        ("s3cret-word", "no variables"),
        ('env("X")', "no functions"),
        ("1 / 0", "divides by zero"),
        ("1e999999999", "out of range"),
        ("[1][1]", "does not exist"),
        ('"%{ if true }"', "do not pair up"),
        ("<<E\n${\nE", "no closing }"),
    ],
)
def test_an_expression_without_a_value_says_why_and_quotes_nothing(expression, cause):
    value = read(f"key = {expression}").get("key").value
    assert isinstance(value, Unknown)
    assert cause in value.cause
    assert "s3cret" not in value.cause


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.hcl", 'a = 1\nb = "s3cret\nc = 2', 'f.hcl:2: error: this string has no closing "'),
        ("f.hcl", "a = 1 s3cret = 2", "f.hcl:1: error: unexpected text at column 7"),
        ("f.hcl", "\na {\n b = 1\n", "f.hcl:2: error: this { has no closing }"),
        ("f.hcl", "a\n{\n}", 'f.hcl:1: error: expected "=" or "{"'),
        ("f.hcl", "a =\n", "f.hcl:1: error: the line ends too soon"),
        ("f.hcl", "a = 1\n}", "f.hcl:2: error: unexpected '}'"),
        ("f.hcl", "a = 'x'", "double quotes"),
        ("f.hcl", "a = <<E\nx\n", "f.hcl:1: error: a heredoc needs"),
        ("f.hcl", "a = 1\n/* x", "f.hcl:2: error: this comment has no closing"),
        ("f.hcl", b'\na = "\xe9"', "f.hcl:2: error: this is not UTF-8"),
        ("f.hcl", "a = " + "[" * 100_000, "nested more than 64"),
        ("f.hcl", "a {\n" * 100, "f.hcl:65: error: this is nested"),
        ("f.hcl", "a = " + "1 + " * 5000 + "1", "too long"),
        ("f.hcl", "a = " + "[for x in [0,0,0,0,0,0,0,0,0,0] : " * 9 + "1" + "]" * 9, "too much"),
        (
            "f.hcl",
            'a = [for x in ["x"] : ' + '[for x in ["${x}${x}"] : ' * 45 + "x" + "]" * 46,
            "too much",
        ),
        *(
            ("f.hcl", f"a = {loop % (str([0] * 500), text)}", "too much")
            for loop, text in [
                ("[for x in %s : 0.%s]", "1" * 5000),
                ("[for x in %s : <<E\n${true ? 1 : %s}\nE\n]", [1] * 100),
                ('[for x in %s : "%%{if false}%s%%{endif}"]', "x" * 5000),
                ('"%%{for x in %s}${0.%s > 0}%%{endfor}"', "1" * 5000),
            ]
        ),
        ("f.json", '{\n"a": 1,\n}', "error: invalid JSON: a comma"),
        ("f.json", '{\n"a" 1}', "f.json:2: error: invalid JSON at column 5"),
        ("f.json", "[]", "one JSON object"),
        ("f.json", '{"a": "\\ud800"}', "surrogate"),
        ("f.json", "[" * 100_000, "nested more than 64"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_errors_have_a_place_and_a_cause(name, text, message):
    with pytest.raises(UnreadableFile) as caught:
        read(text, name)
    assert message in str(caught.value)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
    ],
)
@pytest.mark.parametrize(
    ("name", "text"),
    [("f.hcl", 'a "é" {\n b = <<E\nx\nE\n}\nc = 1 # end'), ("f.json", '{\n"é": 1}')],
)
def test_encodings_and_line_ends_make_no_difference(save, name, text):
    assert read(save(text), name) == read(text, name)


def test_json_has_lines_comments_and_repeated_keys():
    body = read(
        '{"//": {"x": 1}, // c: "\n"a": {"b:": "//",\n /* :\n */ "c": 1},\n"a": 2}', "f.json"
    )
    assert [(item.key, item.place.line) for item in body.items] == [("a", 2), ("a", 5)]
    assert [(item.key, item.place.line) for item in body.items[0].value.items] == [
        ("b:", 2),
        ("c", 4),
    ]


def test_a_huge_file_and_a_pipe_are_refused(tmp_path):
    (tmp_path / "big.hcl").write_bytes(b"\n" * (MAX_FILE_BYTES + 1))
    os.mkfifo(tmp_path / "pipe.hcl")
    for name, cause in [("big.hcl", "larger than 4 MiB"), ("pipe.hcl", "not a regular file")]:
        with pytest.raises(UnreadableFile, match=cause):
            read_document(str(tmp_path / name))


texts = st.text('ab $%{}"\\\n#/*é<', max_size=8) | st.text(max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**20), 10**20) | texts,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(texts.filter("//".__ne__), inner, max_size=3)
    ),
    max_leaves=10,
)
gaps = st.sampled_from(["", " ", "\n", "\r\n", ' # "}\n', "// [\n", "/* \n ${ */"])


def escape_templates(text):
    return text.replace("${", "$${").replace("%{", "%%{")


def as_hcl(value, gap):
    if isinstance(value, str):
        escaped = "".join(f"\\U{ord(c):08x}" if c in '"\\' or c < " " else c for c in value)
        return f'"{escape_templates(escaped)}"'
    if isinstance(value, list):
        return "[" + gap() + "".join(f"{as_hcl(each, gap)}{gap()},{gap()}" for each in value) + "]"
    if isinstance(value, dict):
        members = (f"{as_hcl(k, gap)} = {as_hcl(v, gap)},{gap()}" for k, v in value.items())
        return "{" + gap() + "".join(members) + "}"
    return json.dumps(value)


@given(values, st.data())
def test_any_value_reads_back_whatever_the_comments(value, data):
    assert plain(read(f"key = {as_hcl(value, lambda: data.draw(gaps))}")) == {"key": value}
    assert plain(read(json.dumps({"key": value}, indent=1), "f.json")) == {"key": value}


@given(st.text('ab $%{}"\\\n#/*<', max_size=30))
def test_any_text_survives_a_heredoc(text):
    assert plain(read(f"key = <<E\n{escape_templates(text)}\nE")) == {"key": f"{text}\n"}


PIECES = [
    *'{}[]()"=,.:?-+*/%!~\\\n #',
    "${",
    "%{",
    "a",
    "1",
    "for ",
    " in ",
    "if ",
    "=>",
    "...",
    "<<E\n",
    "\nE\n",
    "[*]",
    "null",
    "jsonencode(",
    "else",
    "endif",
]


@given(
    st.lists(st.sampled_from(PIECES), max_size=14), st.sampled_from(["", "a = ", 'a = "', '{"a": '])
)
def test_any_input_gives_a_document_or_a_placed_error(pieces, start):
    for name in ("f.hcl", "f.json"):
        try:
            place = read(start + "".join(pieces), name).place
        except UnreadableFile as error:
            place = error.problem.place
        assert (place.source, place.line >= 1) == (name, True)
