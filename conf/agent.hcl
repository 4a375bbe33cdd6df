# `make run` starts the agent on this file. docs/configuration.md lists every key.

# Nomad is taken from NOMAD_ADDR and NOMAD_TOKEN, or else is the one on this machine.
nomad {
  # namespace = ["default", "apps"]
}

http {
  bind_address = "127.0.0.1"
  bind_port    = 8080
}

policy {
  # Relative to where the agent runs. Policies in jobspecs are found without it.
  dir = "conf/policies"

  # A jobspec's policy may scale and read only its own namespace, unless it is granted more.
  # source "nomad" {
  #   namespace "platform" {
  #     scale_namespaces = ["apps"]
  #     read_namespaces  = ["apps"]
  #   }
  # }
}

telemetry {
  prometheus_metrics = true
  disable_hostname   = true
}

apm "prometheus" {
  driver = "prometheus"

  config = {
    address = "http://127.0.0.1:9090"
  }
}
