# A task that was killed after a shrink never grew, once another task's resize had failed too.
version = 1
duration = "2700s"

agent {
  nomad { block_query_wait_time = "3m" }
  dynamic_application_sizing {
    apply = true
    max_parallel = 1
    metrics_preload_threshold = "30h"
  }
}

job "web" {
  group "app" {
    count = 1
    update {
      max_parallel = 1
      min_healthy_time = "10s"
      progress_deadline = "0s"
    }
    scaling {
      min = 1
      max = 4
      policy {
        evaluation_interval = "45s"
        cooldown = "1m"
        check "load" {
          query = "avg_cpu-allocated"
          strategy "target-value" { target = 60 }
        }
      }
    }
    task "app" {
      resources {
        memory = 1750
      }
    }
  }
}

scaling "web-app-mem" {
  enabled = true
  type = "vertical_mem"
  min = 350
  max = 8192
  policy {
    apply = true
    cooldown = "2m"
    target "app-sizing-nomad" {
      Job = "web"
      Group = "app"
      Task = "app"
    }
  }
}

service "web" {
  startup = "10s"
  capacity = 100
  load {
    base = 150
    step {
      at = "1.38s"
      to = 274
    }
    step {
      at = "122.58s"
      to = 107
    }
    step {
      at = "147.21s"
      to = 152
    }
  }
  metric "load" {
    measures = "utilization"
  }
  task "app" {
    history = "26h"
    memory {
      base = 175
      burst {
        at = "69.51s"
        lasts = "70s"
        add = 175
      }
    }
  }
}

job "api" {
  group "app" {
    count = 3
    update {
      max_parallel = 3
      min_healthy_time = "10s"
      progress_deadline = "120s"
    }
    scaling {
      min = 1
      max = 4
      policy {
        evaluation_interval = "45s"
        cooldown = "1m"
        check "load" {
          query = "api_load"
          source = "prometheus"
          strategy "pass-through" {}
        }
      }
    }
    task "app" {
      resources {
        cpu = 242
        memory = 1524
      }
      scaling "cpu" {
        min = 0
        max = 8192
        policy {
          apply = true
          cooldown = "2m"
          check "use" {
            strategy "app-sizing-percentile" {}
          }
        }
      }
      scaling "mem" {
        min = 50
        max = 8192
        policy {
          apply = true
          cooldown = "2m"
        }
      }
    }
    task "proxy" {
      resources {
        memory = 1036
      }
    }
  }
}

scaling "api-proxy-mem" {
  enabled = true
  type = "vertical_mem"
  min = 518
  max = 8192
  policy {
    apply = true
    cooldown = "2m"
    check "use" {
      strategy "app-sizing-max" {}
    }
    target "app-sizing-nomad" {
      Job = "api"
      Group = "app"
      Task = "proxy"
    }
  }
}

service "api" {
  startup = "4s"
  capacity = 100
  load {
    base = 150
    step {
      at = "87.66s"
      to = 137
    }
    step {
      at = "124.25s"
      to = 125
    }
    step {
      at = "159.73s"
      to = 308
    }
  }
  metric "load" {
    measures = "needed"
  }
  task "app" {
    history = "26h"
    cpu {
      base = 186
      startup {
        lasts = "20s"
        add = 279
      }
    }
    memory {
      base = 381
      step {
        at = "107.98s"
        to = 952
      }
    }
  }
  task "proxy" {
    history = "26h"
    memory {
      base = 259
      step {
        at = "108.9s"
        to = 648
      }
    }
  }
}

fault "plugin-hangs" {
  at = "0s"
  lasts = "700.00s"
  on = "strategy"
}

event "room" {
  at = "86.96s"
  service = "api"
  count = 1
}

event "deploy" {
  at = "110.10s"
  service = "web"
  release = "healthy"
  use { memory = 1 }
}

event "crash" {
  at = "586.36s"
  down = "0s"
  on_agent = 1
}

event "room" {
  at = "899.00s"
  service = "web"
}

event "deployment" {
  at = "900.00s"
  service = "web"
  do = "resume"
}

expect "web/app rests" {
  service = "web"
  task = "app"
  from = "2400s"
  memory {
    resizes = 0
  }
}

event "room" {
  at = "899.00s"
  service = "api"
}

event "deployment" {
  at = "900.00s"
  service = "api"
  do = "resume"
}

expect "api/app rests" {
  service = "api"
  task = "app"
  from = "2400s"
  cpu {
    resizes = 0
  }
  memory {
    resizes = 0
  }
}

expect "api/proxy rests" {
  service = "api"
  task = "proxy"
  from = "2400s"
  memory {
    resizes = 0
  }
}
