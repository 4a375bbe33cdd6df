from tests.sim.pools import WANTED, Story, expect, fault, pool, work

IN_A_JOBSPEC = f"""
agent {{
  policy {{
    source "nomad" {{
      namespace "default" {{ targets = ["aws-asg"] }}
    }}
  }}
}}
job "owner" {{
  group "app" {{
    scaling {{
      type = "cluster"
      min  = 0
      max  = 10
      policy {{
        check "size" {{\n{WANTED.format("w")}\n}}
        target "aws-asg" {{
          aws_asg_name = "w"
          node_class   = "w"
        }}
      }}
    }}
  }}
}}"""


def test_a_drained_node_is_terminated_only_once_nomad_confirms_the_jobspecs_policy():
    story = Story(
        IN_A_JOBSPEC,
        pool(3, 2),
        work("batch", type="batch", count=3, cpu=3000, memory=100, lasts="100s"),
        fault("error", on="policies", at="30s", lasts="270s"),
        expect("7m", desired=2, running=2, ineligible=0),
    )
    assert [each.time < 30 for each in story.steps("drain.began")] == [True]
    assert story.said("a termination has to wait")
    assert [each.time >= 300 for each in story.steps("drain.terminated")] == [True]
