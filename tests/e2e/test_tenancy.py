"""What a job's author can reach on real Nomad, with the agent's default settings."""

from tests.e2e.processes import eventually
from tests.e2e.servers import jobspec


def scaling(count, target=""):
    return f"""scaling {{
      min = 0
      max = 20
      policy {{
        evaluation_interval = "1s"
        cooldown            = "1s"
        check "fixed" {{
          strategy "fixed-value" {{ value = {count} }}
        }}
        {target}
      }}
    }}"""


AT_PROD = 'target "nomad-target" {\n Namespace = "prod"\n Job = "shop"\n}'
AT_A_GROUP = 'target "aws-asg" {\n aws_asg_name = "workers"\n node_class = "w"\n}'
GRANT = 'policy {\n source "nomad" {\n namespace "default" { scale_namespaces = ["prod"] }\n}\n}'


def test_a_job_scales_another_namespace_only_with_a_grant(agent, start_nomad, black_hole, tmp_path):
    nomad = start_nomad(client=False)
    nomad.call("PUT", "/v1/namespace/prod", {"Name": "prod"})
    nomad.run(jobspec("shop", namespace="prod", count=5, batch=True))
    for name, block in {"at-prod": scaling(0, AT_PROD), "at-asg": scaling(19, AT_A_GROUP)}.items():
        nomad.run(jobspec(name, block, batch=True))
    # Nomad must discard a Target that comes with the job.
    forged = nomad.call(
        "PUT", "/v1/jobs/parse", {"JobHCL": jobspec("forged", scaling(0), batch=True)}
    )
    forged["TaskGroups"][0]["Scaling"]["Target"] = {
        "Namespace": "prod",
        "Job": "shop",
        "Group": "app",
    }
    nomad.call("PUT", "/v1/jobs", {"Job": forged})
    keys = 'aws_region = "r", aws_access_key_id = "dummy", aws_secret_access_key = "dummy-key"'
    cloud = f'target "aws-asg" {{\n driver = "aws-asg"\n config = {{ {keys} }}\n}}\n'
    (config := tmp_path / "agent.hcl").write_text(cloud)
    agent.env["AWS_ENDPOINT_URL"] = black_hole
    agent.start("-config", "agent.hcl", f"-nomad-address={nomad.address}")

    eventually(lambda: nomad.group("forged")["Desired"] == 0)
    eventually(lambda: len(agent.logged("policy is invalid")) == 2)
    errors = {line["policy"]: line["error"] for line in agent.logged("policy is invalid")}
    assert 'scale_namespaces = ["prod"]' in errors["default/at-prod/app"]
    assert 'targets = ["aws-asg"]' in errors["default/at-asg/app"]
    assert nomad.group("shop", "prod")["Desired"] == 5

    config.write_text(cloud + GRANT)
    assert agent.request("PUT", "/v1/agent/reload").status_code == 200
    eventually(lambda: nomad.group("shop", "prod")["Desired"] == 0)
