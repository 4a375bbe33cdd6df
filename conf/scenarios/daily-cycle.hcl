# A day of traffic that peaks in the afternoon, with a short rush at noon.
# Try another `target` in the jobspec, and compare time short with instance-hours.
version  = 1
duration = "24h"
jobs     = ["files/shop.nomad.hcl"]

service "shop" {
  capacity = 100 # requests a second that one instance can serve
  startup  = "45s"

  load {
    base = 600

    daily {
      swing = 0.6
      peak  = "15h"
    }

    burst {
      at    = "12h"
      lasts = "20m"
      add   = 500
    }

    noise { size = 0.04 }
  }

  metric "requests" {
    measures = "load_per_instance"
    delay    = "15s"
  }
}

expect "it is rarely short" {
  time_short = "<= 5m"
}

expect "it shrinks at night" {
  at      = "3h"
  desired = "<= 5"
}
