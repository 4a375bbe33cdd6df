"""We read a jobspec as `nomad job run -output` does. That command needs no server."""

import json
import shutil
import subprocess

import pytest

from autoscaler.cli import variable_flags
from autoscaler.config.document import first_unknown
from autoscaler.config.files import read_document
from autoscaler.config.problems import Problems
from autoscaler.sim.scenario.jobs import jobs_in

HEAD = """
variable "on" {
  type    = bool
  default = "true"
}
variable "n" {
  type    = number
  default = "7"
}
variable "s" {
  type    = string
  default = 7
}
variable "zones" {
  type    = set(string)
  default = ["b", "a", "b", 10]
}
variable "sizes" {
  type    = map(number)
  default = { web = "2", api = 3 }
}
variable "shape" {
  type    = object({ a = list(string), b = tuple([number, bool]) })
  default = { a = [1], b = ["2", "false"], c = 3 }
}
variable "untyped" { default = 1 }
variables { short = "x" }
locals {
  f = local.e + 1
  e = local["d"] + 1
  d = "${local.c}" + 1
  c = trimspace(<<E
${local.b}
E
  ) + 1
  text = "local.text"
}
locals {
  b = local.a + 1
  a = var.n
}
"""
EXPRESSIONS = r"""
[var.on == true, var.n == 7, var.s == "7", var.sizes.web == 2, var.untyped == 1, var.short]
[var.zones, var.shape, { for k, v in var.zones : k => v }, local.f, local.text]
[(true ? 1 : "a") == "1", (false ? "a" : true) == "true", true ? 1 : 2, "1" ? 1 : 2]
["${node.class}", "a${NOMAD_PORT_http}b", "${meta["x"]}", upper(nope), try(nope.x, 1)]
[abs(-1.5), ceil(1.2), ceil(-1.2), floor(1.8), floor("-1.2"), signum(-3), signum(0)]
[min(3, "2"), max([1, 5, 2]...), pow(2, 10), pow(2, 0.5), log(16, 2), log(50, 10), 10 / 4, -7 % 3]
[parseint("ff", 16), parseint("-10", 2), can(parseint("x", 10)), can(min())]
[format("%s-%d %% %q %t", "a", 3, "<\"", true), format("%[2]s %[1]s %s", "a", "b")]
[format("%5d|%-5d|%05d|%+d|% d|%x|%X|%o|%b", 1, 2, -3, 4, 5, 255, 255, 8, 5)]
[format("%f|%.2f|%8.1f|%-8.0f|%08.2f", 1, 2.346, 2.25, 2.5, -1.5), format("%s %d", 1.50, "2")]
[format("%v %v %v %v %v %v", 100000, 1000000, 1234567, 0.0001, 0.00001, -2.5)]
[format("%v %v %v %#v %v", "a", true, [1, "b"], "a", null), format("%5s|%-5s|%.2s", 1, 2, "cde")]
[can(format("%d", 1.5)), can(format("%s")), can(format("", 1)), can(format("%s", null))]
[formatlist("%s:%d", ["a", "b"], 80), formatlist("%s", []), can(formatlist("%s%s", [1], [1, 2]))]
[join("|", ["a", 1], [true]), split(",", "a,,b"), split(",", ""), split("", "ab"), can(join("", 1))]
[lower("ÀB"), upper("straße"), title("a b-c d_e o'k 1a"), chomp("a\r\n\n"), indent(2, "a\nb")]
[trim("?!a!", "!?"), trimprefix("aab", "a"), trimsuffix("abb", "b"), trimspace(" a\n"), strrev(12)]
[replace("a/b/", "/", "$1"), replace("a1", "/[0-9]/", "x"), replace("ab", "", "-"), strlen("été")]
[regex_replace("a-1", "([a-z]+)-(?P<n>\\d+)", "$n $${1}x $1x $$"), regex_replace("baac", "a*", "-")]
[regex_replace("é1 b", "[[:alpha:]]|\\pN", "_"), can(regex_replace("a", "(", ""))]
[substr("hello", 1, 3), substr("hello", -3, -1), substr("hello", 9, 1), substr("hello", 1, 0)]
[length([1, 2]), length(var.sizes), length(var.zones), can(length("ab")), index(["a", "b"], 1)]
[element(["a", "b"], 3), can(element([], 0)), lookup(var.sizes, "db", 9), lookup({ a = 1 }, "a", 9)]
[concat([1], ["a"], []), flatten([[1, [2]], [], 3]), distinct([1, "1", 2]), compact(["a", "", 1])]
[contains([1], 1), contains([1], "1"), contains(var.zones, "10"), sort([10, 9, "a"])]
[coalesce(null, "", "a"), coalesce(null, 1, "a"), coalescelist([], [1]), slice([1, 2, 3], 1, 2)]
[keys(var.sizes), values(var.sizes), merge({ a = 1, b = 1 }, null, { b = 2 }), zipmap(["a"], [1])]
[range(3), range(1, 4), range(4, 1), range(0, 1, 0.5), range(0), chunklist([1, 2, 3], 2)]
[setunion([2, 10], [2, 1]), setintersection(["a", "b"], ["b"]), setproduct([1, 2], ["a"])]
[base64encode("é"), base64decode("YQ=="), urlencode("a b/~*é"), jsondecode("{\"a\":[1.5,null]}")]
[md5("a"), sha1("a"), sha256("a"), sha512("a"), file("query.txt"), jsonencode(var.shape)]
[try(var.sizes.db, var.sizes["api"]), try({ a = var.sizes.db }, 2), can(var.absent), can(1)]
""".strip().splitlines()
TASK = 'task "t" { driver = "raw_exec" }'


@pytest.fixture
def both(tmp_path, monkeypatch):
    if (binary := shutil.which("nomad")) is None:
        pytest.skip("nomad is not on PATH")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "query.txt").write_text("up\n")
    (tmp_path / "jobs").mkdir()

    def both(text, var=(), var_file=(), **env):
        (tmp_path / "jobs/j.hcl").write_text(text)
        flags = [*(f"-var={each}" for each in var), *(f"-var-file={each}" for each in var_file)]
        command = [binary, "job", "run", "-output", *flags, "jobs/j.hcl"]
        nowhere = {"NOMAD_ADDR": "http://127.0.0.1:1"}
        ran = subprocess.run(
            command, env=env | nowhere, capture_output=True, text=True, check=False
        )
        assert ran.returncode == 0, ran.stderr
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        document = read_document(
            "jobs/j.hcl", variable_flags.read({"var": var, "var_file": var_file})
        )
        assert first_unknown(document.all("job")) is None
        (ours,) = jobs_in(document, problems := Problems())
        assert list(problems) == []
        return [
            {
                group["Name"]: [group["Count"], *map(group["Scaling"].get, ("Max", "Policy"))]
                for group in job["TaskGroups"]
            }
            for job in (ours, json.loads(ran.stdout)["Job"])
        ]

    return both


def job_with(expression):
    scaling = f"scaling {{\n max = 1\n policy {{\n value = {expression}\n}}\n}}"
    return f'{HEAD}job "j" {{\n group "g" {{\n{scaling}\n{TASK}\n}}\n}}'


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda text: text[1:30])
def test_an_expression_has_nomads_value(both, expression):
    ours, nomads = both(job_with(expression))
    assert ours == nomads


def test_a_flag_beats_a_file_and_a_file_the_environment(both, tmp_path):
    (tmp_path / "a.vars").write_text('n = "2"\ns = 2\nzones = ["z"]\n')
    (tmp_path / "b.json").write_text('{"s": "${x}", "sizes": {"db": "4"}}')
    values = "[var.on, var.n, var.s, var.zones, var.sizes, var.untyped, var.short]"
    ours, nomads = both(
        job_with(values),
        var=["n=3", "on=false", "untyped=5", 'zones=["y", 1]'],
        var_file=["a.vars", "b.json"],
        NOMAD_VAR_s="1",
        NOMAD_VAR_short="a=b",
        NOMAD_VAR_other="1",
    )
    assert ours == nomads
    assert ours["g"][2]["value"] == [False, 3, "${x}", ["1", "y"], {"db": 4}, 5, "a=b"]


def test_dynamic_blocks_are_expanded_where_nomad_does(both):
    ours, nomads = both(f"""{HEAD}job "j" {{
      dynamic "group" {{
        for_each = var.sizes
        iterator = each
        labels   = ["g-${{each.key}}"]
        content {{
          count = each.value
          {TASK}
          dynamic "scaling" {{
            for_each = var.on ? [10] : []
            content {{
              max = scaling.value * each.value + scaling.key
              policy {{
                check "a" {{ query = each.key }}
                dynamic "check" {{
                  for_each = [1]
                  content {{ query = check.value }}
                }}
              }}
            }}
          }}
        }}
      }}
    }}""")
    assert ours == nomads
    assert (ours["g-api"][:2], list(ours)) == ([3, 30], ["g-api", "g-web"])
