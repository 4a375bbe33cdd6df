# Seed 5233. An edit and a reset of Nomad's indexes left a policy's index as the agent had last
# fetched it, so the agent kept the old version for good.
version = 1
duration = "720s"

agent {
  nomad { block_query_wait_time = "30s" }
  policy_eval { workers = { cluster = 10, horizontal = 10 } }
}

job "web" {
  group "app" {
    scaling {
      min = 1
      max = 5
      policy {
        evaluation_interval = "15s"
        cooldown = "35s"
        cooldown_on_scale_up = "25s"
        timeouts { scale = "3s" }
        check "load" {
          query = "avg_cpu-allocated"
          strategy "target-value" {
            target = 60
          }
        }
      }
    }
  }
}

service "web" {
  capacity = 100
  startup = "4s"
  count = 3
  load {
    base = 231
    step {
      at = "240s"
      to = 270.0
    }
  }
  metric "load" {
    measures = "utilization"
    interval = "5s"
    delay = "2s"
  }
}

fault "hang" {
  at = "79.06s"
  lasts = "40.00s"
  on = "nomad"
}

fault "nan" {
  at = "157.71s"
  lasts = "15.00s"
  on = "metrics"
  rate = 0.7
}

fault "refuse" {
  at = "67.75s"
  lasts = "90.00s"
  on = "all"
  service = "web"
}

fault "latency" {
  at = "66.81s"
  lasts = "15.00s"
  on = "scale"
  service = "web"
  delay = "7s"
}

event "reload" {
  at = "46.84s"
}

event "index-reset" {
  at = "47.18s"
}

event "deploy" {
  at = "116.02s"
  job "web" {
    group "app" {
      scaling {
        min = 2
        max = 3
        policy {
          evaluation_interval = "15s"
          cooldown = "35s"
          cooldown_on_scale_up = "25s"
          timeouts { scale = "3s" }
          check "load" {
            query = "avg_cpu-allocated"
            strategy "target-value" {
              target = 60
            }
          }
        }
      }
    }
  }
}

event "index-reset" {
  at = "144.99s"
}

expect "web converges" {
  service = "web"
  from = "690s"
  desired = "3..3"
  actions = 0
}
