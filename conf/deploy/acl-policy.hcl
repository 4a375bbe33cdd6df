# The least that the agents need to scale jobs, hold their locks and heed pauses.

namespace "*" {
  policy = "scale"

  # "scale" has "read-job" only from Nomad 1.11.1. Without it the agent cannot see releases, and
  # scales nothing. "fail-deployment" lets it end a deployment that its own scale call began; take
  # it out before Nomad 1.11.2. For node pools that use the demand queries, add "list-jobs". Make
  # each change here and below.
  capabilities = ["read-job", "fail-deployment"]
}

# The lock's namespace. This block replaces the one above for it.
namespace "default" {
  policy       = "scale"
  capabilities = ["read-job", "fail-deployment"]

  variables {
    # "write" holds the lock, and "read" lets a standby watch it. The agents find each other with
    # "list", and tidy up with "destroy".
    path "nomad-autoscaler/lock*" {
      capabilities = ["write", "read", "list", "destroy"]
    }

    # So that `autoscaler pause` is heeded.
    path "nomad-autoscaler/pauses/*" {
      capabilities = ["read"]
    }

    # For the job's template of policy files.
    path "nomad/jobs/autoscaler/policies*" {
      capabilities = ["read", "list"]
    }
  }
}

# For node pools:
# node { policy = "write" }
