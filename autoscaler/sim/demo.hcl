# What `autoscaler demo` plays: a traffic spike, a metric source that hangs, and a reload.
version  = 1
duration = "16m"

job "shop" {
  group "app" {
    scaling {
      min = 2
      max = 12

      policy {
        cooldown             = "90s"
        cooldown_on_scale_up = "40s"

        check "cpu" {
          query = "avg_cpu-allocated"
          strategy "target-value" {
            target         = 70
            max_scale_down = 3
          }
        }
      }
    }
  }
}

scaling "mailer" {
  enabled = true
  type    = "horizontal"
  min     = 1
  max     = 3

  policy {
    cooldown = "1m"

    check "queue" {
      source = "prometheus"
      query  = "sum(mail_queue_rate) / 50"
      strategy "pass-through" {}
    }

    target "nomad-target" {
      Job   = "mailer"
      Group = "app"
    }
  }
}

service "shop" {
  capacity = 100
  startup  = "25s"
  count    = 3

  load {
    base = 180
    noise { size = 0.02 }
    ramp {
      at   = "2m"
      over = "2m"
      to   = 640
    }
    ramp {
      at   = "10m"
      over = "2m"
      to   = 200
    }
  }

  metric "cpu" { measures = "utilization" }
}

service "mailer" {
  capacity = 50
  startup  = "20s"

  load {
    base = 90
    step {
      at = "6m"
      to = 240
    }
  }

  metric "queue" { measures = "needed" }
}

# Prometheus stops answering. Only the mailer's policy needs it.
fault "hang" {
  at      = "2m30s"
  lasts   = "4m30s"
  on      = "metrics"
  service = "mailer"
}

# While it hangs, someone raises the mailer's max and sends SIGHUP.
event "reload" {
  at = "5m"

  scaling "mailer" {
    enabled = true
    type    = "horizontal"
    min     = 1
    max     = 6

    policy {
      cooldown = "1m"

      check "queue" {
        source = "prometheus"
        query  = "sum(mail_queue_rate) / 50"
        strategy "pass-through" {}
      }

      target "nomad-target" {
        Job   = "mailer"
        Group = "app"
      }
    }
  }
}

expect "the shop grows while the other source hangs" {
  service = "shop"
  at      = "6m"
  running = ">= 9"
}

expect "the mailer does not shrink on missing data" {
  service = "mailer"
  until   = "7m"
  desired = 2
}

expect "the mailer passes its old max after the reload" {
  service = "mailer"
  at      = "8m"
  running = 5
}
