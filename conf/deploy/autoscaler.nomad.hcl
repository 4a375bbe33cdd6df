# Two agents that stand by for each other. They reach Nomad through the Task API socket, as their
# own workload identity, so there is no token to hand out:
#
#   nomad acl policy apply -namespace default -job autoscaler autoscaler acl-policy.hcl
#   nomad job run -var image=<the image built from the Dockerfile> autoscaler.nomad.hcl
#
# The variable nomad/jobs/autoscaler may set api_token, prometheus_address and log_level, and each
# variable under nomad/jobs/autoscaler/policies holds a policy file in its item "hcl". A change
# reloads them. Set api_token to use `status`, `history` and the dashboard from another machine.

variable "driver" {
  description = "docker, or exec or raw_exec where the agent is installed on the nodes."
  default     = "docker"
}

variable "image" {
  description = "For docker."
  default     = "autoscaler-for-nomad:local"
}

variable "command" {
  description = "For the other drivers."
  default     = "/opt/autoscaler/bin/autoscaler"
}

locals {
  args = ["agent", "-config", "${NOMAD_TASK_DIR}/agent.hcl", "-config", "${NOMAD_SECRETS_DIR}/token.hcl"]
}

job "autoscaler" {
  # Above ordinary work, which must not keep it from running.
  priority = 80

  group "agent" {
    count = 2

    spread {
      attribute = "${node.unique.id}"
    }

    update {
      max_parallel = 1
      auto_revert  = true
    }

    # The decision log is in alloc/data, and follows its agent to a new allocation or node.
    ephemeral_disk {
      sticky  = true
      migrate = true
      size    = 1200
    }

    network {
      port "http" {}
    }

    service {
      name     = "autoscaler"
      provider = "nomad"
      port     = "http"

      check {
        name     = "alive"
        type     = "http"
        path     = "/v1/health"
        interval = "10s"
        timeout  = "5s"

        check_restart {
          limit = 3
          grace = "30s"
        }
      }

      # It gates deployments. It must not restart the agent, since it also fails while Nomad is down.
      check {
        name     = "ready"
        type     = "http"
        path     = "/v1/ready"
        interval = "5s"
        timeout  = "5s"
      }
    }

    task "agent" {
      driver       = var.driver
      kill_timeout = "10s"

      dynamic "config" {
        for_each = var.driver == "docker" ? [1] : []

        content {
          image           = var.image
          args            = local.args
          ports           = ["http"]
          readonly_rootfs = true
          cap_drop        = ["all"]
        }
      }

      dynamic "config" {
        for_each = var.driver == "docker" ? [] : [1]

        content {
          command = var.command
          args    = local.args
        }
      }

      identity {
        file = true
      }

      env {
        # In a container the port is mapped. Elsewhere, listen only where it was given.
        BIND_ADDRESS = var.driver == "docker" ? "0.0.0.0" : "${NOMAD_IP_http}"

        # For the sockets of plugin binaries, since the container's root is read-only.
        TMPDIR = "${NOMAD_ALLOC_DIR}/tmp"
      }

      template {
        destination   = "local/agent.hcl"
        change_mode   = "signal"
        change_signal = "SIGHUP"

        data = <<-EOT
          log_json = true

          nomad {
            address    = "unix://{{ env "NOMAD_SECRETS_DIR" }}/api.sock"
            token_file = "{{ env "NOMAD_SECRETS_DIR" }}/nomad_token"
            namespace  = "*"
          }

          high_availability {
            enabled        = true
            lock_namespace = "{{ env "NOMAD_NAMESPACE" }}"
            lock_ttl       = "15s"
            lock_delay     = "15s"
          }

          http {
            bind_address = "{{ env "BIND_ADDRESS" }}"
            bind_port    = {{ env "NOMAD_PORT_http" }}
          }

          telemetry {
            prometheus_metrics = true
            disable_hostname   = true
          }

          policy {
            dir = "{{ env "NOMAD_TASK_DIR" }}/policies"
          }

          {{ if nomadVarExists "nomad/jobs/autoscaler" }}{{ with nomadVar "nomad/jobs/autoscaler" }}
          {{ with .log_level }}log_level = {{ .Value | toJSON }}{{ end }}
          {{ with .prometheus_address }}
          apm "prometheus" {
            driver = "prometheus"
            config = { address = {{ .Value | toJSON }} }
          }
          {{ end }}{{ end }}{{ end }}
        EOT
      }

      template {
        destination   = "secrets/token.hcl"
        change_mode   = "signal"
        change_signal = "SIGHUP"

        data = <<-EOT
          http {
            {{ if nomadVarExists "nomad/jobs/autoscaler" }}{{ with nomadVar "nomad/jobs/autoscaler" }}
            {{ with .api_token }}api_token = {{ .Value | toJSON }}{{ end }}
            {{ end }}{{ end }}
          }
        EOT
      }

      template {
        destination   = "local/policies/all.hcl"
        change_mode   = "signal"
        change_signal = "SIGHUP"

        data = <<-EOT
          {{ range nomadVarList "nomad/jobs/autoscaler/policies" }}
          {{ with nomadVar .Path }}{{ .hcl }}{{ end }}
          {{ end }}
        EOT
      }

      resources {
        cpu    = 200
        memory = 256 # gce-mig needs about 130 more.
      }
    }
  }
}
