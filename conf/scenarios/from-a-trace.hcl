# Replays traffic from a CSV file, which also sets the start and the duration.
# This trace is made up: a product launch at ten past nine.
version = 1
jobs    = ["files/shop.nomad.hcl"]

service "shop" {
  capacity = 100
  startup  = "1m"

  load {
    trace { file = "files/launch.csv" }
  }

  metric "requests" {
    measures = "load_per_instance"
    delay    = "30s"
  }
}

expect "it keeps up with the launch" {
  time_short = "<= 10m"
}
