# One fault after another, while the load doubles and falls back.
version  = 1
duration = "1h"
jobs     = ["files/shop.nomad.hcl"]

service "shop" {
  capacity = 100

  load {
    base = 270

    burst {
      at    = "10m"
      lasts = "25m"
      add   = 280
    }
  }

  metric "requests" { measures = "load_per_instance" }
}

# The scale-out lands, and the agent never hears that it did.
fault "lost-reply" {
  at    = "10m"
  lasts = "1m"
}

event "crash" {
  at   = "12m"
  down = "30s"
}

# A deploy puts the jobspec's count back.
event "deploy" {
  at    = "20m"
  count = 4
  lasts = "2m"
}

# The load falls at 35m, but the metric is gone until 45m.
fault "empty" {
  at    = "30m"
  lasts = "15m"
}

expect "a lost reply is not a second scale-out" {
  until   = "20m"
  actions = 1
}

expect "the deploy's reset is corrected, and missing data shrinks nothing" {
  from    = "23m"
  until   = "45m"
  desired = 8
}

expect "it shrinks once the metric is back" {
  at      = "46m"
  desired = 4
}
