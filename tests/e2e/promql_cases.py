"""Series with every awkward trait, and seeded queries over them."""

import itertools
import math
import random
import re

from autoscaler.sources.prometheus.union import TAG

NOW = 1_700_000_000
# Some are what others would match as a regular expression, or but for their case.
JOBS = [
    *("web", "Web", "web-1", "web.1", "web|api", "api", "a", "A", "ab", "aB", ".*", "(a", "a+"),
    *("[ab]", "^a$", "a{1}", "a\\", "a\\d", 'q"t', "it's", "b`t", "a b", "#1", "0", "1", "wéb"),
    *("日本", '"} or load{job="web', "$1"),
]
ZONES = ["east", "west"]


def stored():
    """For `write_block`. No two gauges are ever equal, so `topk` has one right answer."""
    found, numbers = [], itertools.count(1)

    def add(name, labels, value, since=900, until=-100):
        n = next(numbers)
        times = range(NOW - since + n % 5, NOW - until, 15)
        found.append(({"__name__": name, **labels}, times, lambda t: value(n, t - NOW + 900)))

    def gauge(n, t):
        return (t * n) % 17 + n / 1024

    def odd(n, t):
        return [math.nan, math.inf, 0, -math.inf, -1, 2][(n + t // 45) % 6]

    for place, job in enumerate([*JOBS, None]):
        own = {"job": job} if job else {}
        for index in range(1 + place % 3):
            labels = own | {"zone": ZONES[(place + index) % 2], "instance": f"i{index}"}
            add("load", labels, gauge)
            add("hits", labels, lambda n, t: t % (400 + 7 * n) * n)
            add("odd", labels, odd)
        add("quota", own, gauge)
        add("tagged", own | {TAG: str(place % 3)}, gauge)
        add("brief", own | {"instance": "i0"}, gauge, until=270 + 3 * place)
        add("brief", own | {"instance": "i1"}, gauge, since=70 - 2 * place)
        for rank, edge in enumerate(["0.5", "2", "+Inf"], 1):
            add("wait_bucket", own | {"le": edge}, lambda _, t, r=rank, p=place: t * (r * r + p))
    return found


# In these, JOB and ZONE stand for the strings that differ within a family.
_FIXED = [
    "histogram_quantile(0.9, sum by (le) (rate(wait_bucket{job=JOB}[2m])))",
    "histogram_quantile(0.5, rate(wait_bucket{job=JOB}[1m]))",
    "histogram_quantile(0.5, sum without (job) (wait_bucket{job=JOB}))",
    'sum(rate(wait_bucket{job=JOB, le="2"}[1m])) / sum(rate(wait_bucket{job=JOB,le="+Inf"}[1m]))',
    "sum(load{job=JOB}) / sum by (instance) (load{job=JOB})",
    "sum by (zone) (quota{job=JOB}) * sum by (zone) (load{job=JOB})",
    "sum without (job) (load{job=JOB}) - sum without (job) (quota{job=JOB})",
    "sum(load{job=JOB}) / quota{job=JOB}",
    "sum(load{job=JOB}) / sum(load)",
    'sum(load{job=JOB}) / sum(load{job="web"})',
    "load{job=JOB} / on (job) group_left quota{job=JOB}",
    "sum(load{job=JOB, instance!=JOB})",
    'sum(load{job=JOB, job!="web"})',
    "sum(missing{job=JOB}) or vector(0)",
    "absent(brief{job=JOB})",
    "topk(1, load{job=JOB})",
    "bottomk(2, load{zone=ZONE})",
    'count_values("value", floor(load{job=JOB}))',
    'label_replace(quota{job=JOB}, "job", "web", "", "")',
    'sum({__name__="load", job=JOB})',
    '{__name__=~"load|hits", job=JOB}',
    "scalar(quota{job=JOB})",
    "-scalar(load{job=JOB}) ^ 2",
    "time() - timestamp(quota{job=JOB})",
    *("time()", "42", "(1 + 2) * -3", "1 > bool 2", "NaN", "-Inf", "1 / 0", "vector(1e3)"),
]
_UNSOUND = [
    # These fail as they run, for some jobs or for all.
    "load{job=JOB} / on (job) quota{job=JOB}",
    "quota{job=JOB} * on (job) group_left load{job=JOB}",
    'abs({__name__=~"load|hits", job=JOB})',
    'label_replace(load{job=JOB}, "a", "", "b", "(")',
    'load{job=~"("}',
    # These depend on the range or the step, or are not numbers.
    *("quota{job=JOB} @ start()", "quota{job=JOB} @ end()", "max_over_time(quota{job=JOB}[2m:])"),
    *("quota{job=JOB}[1m]", "(quota{job=JOB}[1m:10s])", "JOB", "010 + quota{job=JOB}", "0x10"),
    # MetricsQL.
    *("range_avg(quota{job=JOB})", "running_sum(quota{job=JOB})", "rate(hits{job=JOB})"),
    *("missing{job=JOB} default 3", "sum(load{job=JOB}) by (zone) limit 9", "step()"),
    *("WITH (f(x) = x * 2) f(quota{job=JOB})", "rate(hits{job=JOB}[5i])", "quota{job=JOB} * 1Ki"),
    *('sum(load{job=JOB or zone="east"})', "(quota{job=JOB}, load{job=JOB})"),
    # These try to leave their line, or to pass for another's.
    f'quota{{job=JOB}}, "{TAG}", "0", "", "") or label_replace(vector(666)',
    "vector(666)) or (quota{job=JOB}",
    f'label_replace(quota{{job=JOB}}, "{TAG}", "0", "", "")',
    f'label_replace(brief{{job=JOB}}, "{TAG}", "$1", "instance", "(.*)")',
    f'sum by ({TAG}) (label_replace(load{{job=JOB}}, "{TAG}", "$1", "instance", "i(.*)"))',
    f'count_values("{TAG}", floor(quota{{job=JOB}}))',
    *("tagged{job=JOB}", f'sum(tagged{{{TAG}="1"}})', f'sum(tagged{{{TAG}="2"}})'),
    *("quota{job=JOB} # \r + 666", "quota{job=JOB} #\\\n + 1", 'quota{job=JOB} # "\n + 1 # "'),
    *("quota{job=JOB} # )", 'quota{job=JOB, a!="', "quota{job=JOB, a!=`\\`} # `}"),
    *("quota{job=JOB} or", "sum(quota{job=JOB}", 'quota{job=JOB, a!="\n"}'),
]
_GAPS = [" "] * 12 + ["  ", "\n", "\t", "\r\n", ' # it\'s a "note" (\n', " #`\r\n"]
_OPERATORS = ["+", "-", "*", "/", "/", "> bool", "<", ">=", "!=", "atan2"]


def queries(seed):
    """A few families, whose members differ in one string or two."""
    chance, found = random.Random(seed), []
    writer = _Writer(chance)
    for _ in range(8):
        kind = chance.choices([None, _FIXED, _UNSOUND], [4, 2, 1])[0]
        form = chance.choice(kind) if kind else writer.vector(chance.randint(1, 3))
        form = re.sub(" ", lambda _: chance.choice(_GAPS), form) if "#" not in form else form
        form += chance.choice(["", "", "", " # the end", "\n"])
        first = chance.randrange(len(JOBS))
        alike = JOBS[first : first + 4]
        for job in [*alike, *chance.sample([*JOBS, "", "nobody"], 2)][: chance.randint(1, 8)]:
            zone = writer.string(chance.choice(ZONES))
            found.append(form.replace("ZONE", zone).replace("JOB", writer.string(job)))
    chance.shuffle(found)
    return found


class _Writer:
    def __init__(self, chance):
        self.chance, self.pick = chance, lambda *options: chance.choice(options)

    def string(self, text):
        quote = self.pick('"', '"', '"', "'", "`")
        if quote == "`" and quote not in text:
            return f"`{text}`"
        quote = quote.replace("`", '"')
        text = text.replace("\\", "\\\\").replace(quote, f"\\{quote}")
        if self.chance.random() < 0.1:
            text = text.replace("w", self.pick("\\x77", "\\u0077", "\\167"))
        return quote + text + quote

    def number(self):
        return self.pick("2", "0", "0.5", "-3", "1e3", "2.5e-7", "(1 + 2)", "- -4", "-2 ^ 2", "+7")

    def selector(self, span=""):
        name = self.pick("load", "load", "load", "hits", "hits", "quota", "odd", "brief", "missing")
        more = self.pick(*[""] * 6, "zone=ZONE", 'instance=~"i[01]"', "zone!='west'", "a!~`\\d`")
        matchers = [self.pick(*["job=JOB"] * 20, "job = JOB", 'job="api"', "zone=ZONE"), more]
        self.chance.shuffle(matchers)
        offset = self.pick(
            *[""] * 8, " offset 1m", " offset 1m30s", " OFFSET 1500ms", " offset -9s"
        )
        return f"{name}{{{','.join(filter(None, matchers))}}}{span}{offset}"

    def over_time(self, series):
        kind = self.pick("avg", "min", "max", "sum", "count", "last", "present", "stddev")
        function = self.pick("rate", "irate", "increase", "delta", "idelta", "changes", "resets")
        return self.pick(
            *[f"{kind}_over_time({series})", f"{function}({series})"] * 3,
            f"quantile_over_time(0.75, {series})",
            self.pick(f"predict_linear({series}, 60)", f"deriv({series})"),
        )

    def aggregation(self, inner):
        name = self.pick("sum", "sum", "SUM", "avg", "min", "max", "count", "group", "quantile")
        name = self.pick(*[name] * 9, "stddev", "stdvar")
        labels = self.pick("job", "zone", "instance", "job, zone", "instance,job", "")
        clause = self.pick("", "", f"by ({labels})", f"without ({labels})")
        inner = f"0.5, {inner}" if name == "quantile" else inner
        return self.pick(f"{name} {clause} ({inner})", f"{name}({inner}) {clause}")

    def binary(self, left, right):
        operator = self.pick(*_OPERATORS, "and", "or", "or", "unless")
        matching = self.pick(*[""] * 9, "on (job)", "on ()", "ignoring (job)", "ignoring (zone)")
        return f"{left} {operator} {matching} {right}"

    def vector(self, depth):
        if not depth:
            ranged = self.over_time(self.selector(self.pick("[1m]", "[45s]", "[2m30s]")))
            return self.pick(self.selector(), ranged)
        inner, other = self.vector(depth - 1), self.vector(depth - 1)
        function = self.pick("abs", "ceil", "floor", "round", "sqrt", "ln", "log2", "sgn", "exp")
        operator = self.pick(*_OPERATORS, "^", "%")
        return self.pick(
            *[self.aggregation(inner)] * 5,
            self.binary(inner, other),
            self.binary(self.aggregation(inner), self.aggregation(other)),
            f"{inner} {operator} {self.number()}",
            f"{self.number()} {operator} {inner}",
            self.pick(f"({inner})", f"-{inner}", f"-{inner} ^ 2", f"timestamp({inner})"),
            self.pick(f"{function}({inner})", f"clamp({inner}, -1, 9)", f"clamp_min({inner}, 3)"),
            self.over_time(f"({inner})[1m:20s]{self.pick('', ' offset 30s')}"),
        )
