# The least that the agents need to scale jobs, hold their locks and heed pauses.

namespace "*" {
  policy = "scale"

  # "scale" has "read-job" only from Nomad 1.11.1. It is for nomad-apm, the event stream, and
  # keeping a scale call from overwriting a release. For node pools that use the demand queries,
  # add "list-jobs", here and below.
  capabilities = ["read-job"]
}

# The lock's namespace. This block replaces the one above for it.
namespace "default" {
  policy       = "scale"
  capabilities = ["read-job"]

  variables {
    # "write" holds the lock, and "read" lets a standby watch it. Shards need "list", and tidy up
    # with "destroy".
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
