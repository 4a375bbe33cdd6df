# Keeps a test Nomad on loopback. Left alone, it checks for updates, looks for Consul and probes
# the clouds' metadata addresses.
bind_addr            = "127.0.0.1"
disable_update_check = true
log_level            = "WARN"

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

client {
  network_interface = "lo"

  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}

# Without this, allocations' stats are all zero.
telemetry {
  publish_allocation_metrics = true
  prometheus_metrics         = true
}
