# In nomad-autoscaler, two-check evaluations left pairs of tasks waiting on each other. Then a
# status call blocked while holding a lock, the policy source blocked on an error, and all scaling
# stopped. Here the same day goes by with evaluation going on, and the `resources` invariant
# holding the number of tasks flat.
version  = 1
duration = "24h"

job "web" {
  group "app" {
    scaling {
      min = 1
      max = 20

      policy {
        evaluation_interval = "1m"

        check "cpu" {
          source = "prometheus"
          query  = "web_cpu"
          strategy "target-value" { target = 70 }
        }

        check "memory" {
          source = "prometheus"
          query  = "web_memory"
          strategy "target-value" { target = 70 }
        }
      }
    }
  }
}

job "stuck" {
  group "app" {
    scaling {
      min = 1
      max = 5

      policy {
        evaluation_interval = "5m"

        check "size" {
          strategy "fixed-value" { value = 2 }
        }
      }
    }
  }
}

service "web" {
  capacity = 100
  count    = 4

  load {
    base = 400
    daily { swing = 0.5 }
  }

  metric "cpu" { measures = "utilization" }

  metric "memory" {
    measures = "utilization"
    scale    = 0.6
  }
}

service "stuck" {
  capacity = 100
  count    = 2
  load { base = 150 }
}

fault "error" {
  at   = "10m"
  on   = "policies"
  rate = 0.5
}

fault "hang" {
  at      = "1h"
  on      = "status"
  service = "stuck"
}

expect "the healthy policy misses no tick, and follows its load" {
  service      = "web"
  status_reads = ">= 1440"
  actions      = ">= 8"
  time_short   = "0s"
}

expect "the stuck one is tried on every tick, and reported" {
  service      = "stuck"
  status_reads = 288
  logged       = "cannot read the target's status"
}
