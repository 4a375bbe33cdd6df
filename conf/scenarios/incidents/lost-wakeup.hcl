# Memory at 95.8 against a target of 70 asks for a second instance, and CPU at 47 asks for nothing.
# In nomad-autoscaler, a race between the checks could lose that action until a later tick.
# Here it must happen on the first evaluation, once, whatever the seed makes of the task order.
version  = 1
duration = "10m"

job "web" {
  group "app" {
    count = 1

    scaling {
      min = 1
      max = 5

      policy {
        evaluation_interval = "1m"

        check "cpu" {
          source = "prometheus"
          query  = "cpu_percent"
          strategy "target-value" { target = 70 }
        }

        check "memory" {
          source = "prometheus"
          query  = "memory_percent"
          strategy "target-value" { target = 70 }
        }
      }
    }
  }
}

service "web" {
  capacity = 100
  load { base = 95.8 }

  metric "memory" { measures = "utilization" }

  metric "cpu" {
    measures = "utilization"
    scale    = 47 / 95.8
  }
}

expect "the first evaluation scales to 2" {
  from    = "1m"
  desired = 2
}

expect "exactly once" {
  actions = 1
}
