# A metric that arrives later than the cooldown ends makes a policy overshoot: it multiplies the
# new count by a figure measured on the old one. 500 requests a second need 8 instances at this
# target. Set `delay` to "0s", and it stops there.
version  = 1
duration = "40m"
jobs     = ["files/shop.nomad.hcl"]

service "shop" {
  capacity = 100
  startup  = "20s"

  load {
    base = 270

    step {
      at = "5m"
      to = 500
    }
  }

  metric "requests" {
    measures = "load_per_instance"
    delay    = "2m"
  }
}

expect "it overshoots" {
  at      = "11m"
  desired = ">= 15"
}
