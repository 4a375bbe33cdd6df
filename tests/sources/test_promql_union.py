"""Which queries are vouched for, which are merged, and the text that is sent for them."""

import pytest

from autoscaler.sources.prometheus import expression
from autoscaler.sources.prometheus.expression import parse, quoted
from autoscaler.sources.prometheus.union import TAG, size, union
from tests.e2e.promql_cases import JOBS, queries


def line(text, number):
    return f'label_replace({text}, "{TAG}", "{number}", "", "")'


def family(form, values=("a", "b")):
    return [parse(form.replace("$", quoted(each))) for each in values]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("sum(\n x # it's (\r\n) # end", "sum( x )"),
        ("""x{a='"\\'', b=`\\d"`, c="#\\\\"}""", r"""x{a="\"'", b="\\d\"", c="#\\"}"""),
        ('x{a="1", b="0", c="1", d="日  本"}', 'x{a="1", b="0", c="1", d="日  本"}'),
        ("-(1 + scalar(x))", "vector(-(1 + scalar(x)))"),
        ("1 + x", "1 + x"),
    ],
)
def test_a_query_is_written_on_one_line_as_a_vector(query, text):
    assert parse(query).text() == text


@pytest.mark.parametrize(
    "query",
    [
        *("", "x[1m]", "(x[1m:1s])", '"a"', "x) or (y", "x, y", "sum(x", 'x{a="', "x{a='1\"}"),
        *("x @ end()", "max_over_time(x[5m:])", "timestamp(sum(x))", "sort_by_label(x, 'a')"),
        *("010 + x", "0x10", "x * 5m", "x offset 60", "rate(x[60])", "x # \r + 1", "é"),
        *('x{a="\\x41"}', 'x{a="\n"}', "x{a=`\\`}", 'x{a="\\\'"}', 'x{a="\ud800"}'),
        *("range_avg(x)", "rate(x)", "x default 0", "WITH (a = x) a", f'count_values("{TAG}", x)'),
        "x" * (expression.LONGEST + 1),
    ],
    ids=lambda query: ascii(query[:30]),
)
def test_what_servers_may_read_differently_is_not_vouched_for(query):
    assert parse(query) is None


@pytest.mark.parametrize(
    "query",
    [
        *("(" * 1000 + "x" + ")" * 1000, "-" * 2000 + "x", "x" + "^x" * 1000, "x" + " or x" * 400),
        *("x{" + 'a="",' * 400 + "}", "x offset 1e99", "x offset inf", "rate(x[1e30])"),
        *("rate(x[99999999999999999999y])", "x offset #\n1e99"),
    ],
    ids=lambda query: ascii(query[:30]),
)
def test_what_would_harm_the_parser_does_not_reach_it(query, monkeypatch):
    monkeypatch.delattr(expression.ast, "parse")
    assert parse(query) is None


def test_the_longest_durations_do_not_upset_the_parser(capfd):
    longest = "".join(f"999999{unit}" for unit in ("y", "w", "d", "h", "m", "s", "ms"))
    assert size(parse(f'rate(x{{a="1"}}[{longest}:{longest}] offset -{longest})'))
    assert parse(f"x offset {'999999y' * 250}") is None
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("form", "merged"),
    [
        ("x{j=$, k!~'c'} offset -1m", 'x{j=~"a|b",k!~"c"} offset -60s'),
        ("sum(rate(x{j=$}[1m]))", 'sum by (j) (rate(x{j=~"a|b"}[60s]))'),
        ("avg without (j, k) (x{j=$})", 'avg without (k) (x{j=~"a|b"})'),
        ("quantile(0.5, x{j=$}) by (k)", 'quantile by (k, j) (0.5, x{j=~"a|b"})'),
        ("max(x{j=$}) / min(y{j=$})", 'max by (j) (x{j=~"a|b"}) / min by (j) (y{j=~"a|b"})'),
        ("(x{j=$} > bool -1) or y{j=$}", '(x{j=~"a|b"} > bool -1.0) or y{j=~"a|b"}'),
        ("deriv(x{j=$}[1m:500ms])", 'deriv(x{j=~"a|b"}[60s:500ms])'),
        ("x{k='c', j=$}", 'x{k="c",j=~"a|b"}'),
    ],
)
def test_queries_that_differ_in_one_value_share_a_line(form, merged):
    joined = union(family(form))
    assert joined.text == line(merged, 0)
    assert [joined.owners({TAG: "0", "j": value}) for value in "ab"] == [[0], [1]]


@pytest.mark.parametrize(
    "form",
    [
        *("sum(x{j=$}) or vector(0)", "absent(x{j=$})", "topk(1, x{j=$})", "scalar(x{j=$})"),
        *("x{j=$} / y", "x{j=$} / y{j='c'}", "x{j=$} / on (k) y{j=$}", "sum(x{j=$}) / y{j=$}"),
        *("sum(x{j=$}) / sum by (k) (y{j=$})", "sum by (k) (x{j=$}) / sum by (k) (y{j=$})"),
        *("x{j=$, k=$}", "x{j=$, j!='c'}", "x{j=~$}", "x{le=$}", "{__name__=$}", "{j=$}"),
        *("x{j=$ or k='c'}", "x{j=$, 'k.l'='c'}", "sum by ('j') (x{j=$})", "-x{j=$}"),
        "label_replace(x{j=$}, 'j', 'c', '', '')",
    ],
)
def test_queries_whose_series_could_meet_get_a_line_each(form):
    first, second = members = family(form)
    assert union(members).text == f"({line(first.text(), 0)}\nor\n{line(second.text(), 1)})"


def test_values_are_escaped_and_an_empty_or_foreign_one_is_not_merged():
    lines = union(family("x{j=$}", ["a.b|c", '\\"', "", "é"])).text.split("\nor\n")
    assert r'x{j=~"a\\.b\\|c|\\\\\""}' in lines[0]
    assert ['x{j=""}' in lines[1], 'x{j="é"}' in lines[2]] == [True, True]


def test_a_query_goes_with_its_largest_family():
    members = [parse(f"x{{j='{j}', k='{k}'}}") for j, k in ("a1", "b1", "a2", "a3")]
    assert 'x{j="a",k=~"1|2|3"}' in union(members).text


def test_equal_queries_are_asked_once_and_a_stray_series_has_no_owner():
    joined = union([parse(each) for each in ("x{j='a'}", "y", 'x{j="a"}', "x{j='b'}")])
    assert (joined.owners({TAG: "0", "j": "a"}), joined.owners({TAG: "1"})) == ([0, 2], [1])
    for labels in ({}, {TAG: "0"}, {TAG: "0", "j": "c"}, {TAG: "2"}):
        with pytest.raises(KeyError):
            joined.owners(labels)


def test_lines_are_joined_as_a_balanced_tree():
    text = union([parse(f"x{number}") for number in range(64)]).text
    assert text.startswith("(" * 6 + "label_replace")


def test_a_union_is_no_longer_than_its_sizes_say():
    growing = "sum(" * 25 + f"rate(x{{{'j' * 200}=$}}[1y])" + ")" * 25
    cases = [
        family(growing),
        family("x{j=$}+y{j=$}", ["\\" * 99, "." * 99]),
        family("x{j=$}", JOBS),
    ]
    cases += [list(filter(None, map(parse, queries(seed)))) for seed in range(10)]
    for members in cases:
        assert len(union(members).text.encode()) <= sum(map(size, members))
