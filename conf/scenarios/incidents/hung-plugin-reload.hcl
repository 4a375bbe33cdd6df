# In nomad-autoscaler, a third party's target hung in its status call for days. SIGHUP then hung
# while configuring that plugin, so no new config was ever applied. Here the call times out on each
# tick, other policies miss none, and the reload applies though the plugin hangs in that too.
version  = 1
duration = "30m"

agent {
  target "third-party" { driver = "nomad-target" }
}

scaling "batch" {
  enabled = true
  type    = "horizontal"
  max     = 5

  policy {
    check "size" {
      strategy "fixed-value" { value = 2 }
    }

    target "third-party" {
      Job   = "batch"
      Group = "app"
    }
  }
}

scaling "api" {
  enabled = true
  type    = "horizontal"
  max     = 3

  policy {
    check "queue" {
      source = "prometheus"
      query  = "api_instances_needed"
      strategy "pass-through" {}
    }

    target "nomad-target" {
      Job   = "api"
      Group = "app"
    }
  }
}

service "batch" {
  capacity = 1
  load { base = 2 }
}

service "api" {
  capacity = 100
  load { base = 550 }
  metric "queue" { measures = "needed" }
}

fault "plugin-hangs" {
  at     = "2m"
  plugin = "third-party"
}

# The same policy, with its max raised from 3 to 10.
event "reload" {
  at = "20m"

  scaling "api" {
    enabled = true
    type    = "horizontal"
    max     = 10

    policy {
      check "queue" {
        source = "prometheus"
        query  = "api_instances_needed"
        strategy "pass-through" {}
      }

      target "nomad-target" {
        Job   = "api"
        Group = "app"
      }
    }
  }
}

expect "the hung call times out on each tick, and is reported" {
  service      = "batch"
  until        = "20m"
  status_reads = 120
  logged       = "timed out after 7.5s"
}

expect "the other policy misses no tick" {
  service      = "api"
  until        = "20m"
  status_reads = 120
  desired      = 3
}

expect "the reload applies within one interval" {
  service = "api"
  from    = "20m10s"
  desired = 6
}

expect "the plugin hangs while being configured, and that is reported" {
  from   = "20m"
  logged = "cannot configure a plugin"
}
