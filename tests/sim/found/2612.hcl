# The node bought for an outdated one went first, as the layout had not filled it, for ever.
version = 1
duration = "1900s"

agent {
  disruption_budget {
    nodes = "1"
  }
}

scaling "g0" {
  enabled = true
  min = 0
  max = 40
  policy {
    evaluation_interval = "120s"
    cooldown = "60s"
    check "size" {
      query = "nodes_needed"
      strategy "pass-through" {}
    }
    target "aws-asg" {
      aws_asg_name = "g0"
      node_class = "g0"
      node_cpu = 16000
      node_memory = 16000
      node_price = 3.86
      node_priority = 0
      node_drain_deadline = "30s"
      node_drain_grace = "10s"
      launch_timeout = "150s"
      settle_timeout = "90s"
      node_consolidate = true
      node_replace_outdated = true
      node_max_age = "10m"
      node_move_cost = "0s"
    }
  }
}

pool "g0" {
  count = 3
  cpu = 16000
  memory = 16000
  startup = "20s"
}

event "cloud" {
  at = "87.20s"
  pool = "g0"
  template = 2
}

scaling "g1" {
  enabled = true
  min = 0
  max = 40
  policy {
    evaluation_interval = "120s"
    cooldown = "30s"
    check "size" {
      query = "nodes_needed"
      strategy "pass-through" {}
    }
    target "aws-asg" {
      aws_asg_name = "g1"
      node_class = "g0"
      node_cpu = 4000
      node_memory = 4000
      node_price = 1.47
      node_priority = 0
      node_drain_deadline = "120s"
      node_drain_grace = "10s"
      launch_timeout = "150s"
      settle_timeout = "90s"
      node_purge = true
      node_consolidate = true
      node_max_age = "10m"
      node_move_cost = "3m"
    }
  }
}

pool "g1" {
  count = 2
  cpu = 4000
  memory = 4000
  startup = "120s"
}

scaling "g2" {
  enabled = true
  min = 0
  max = 40
  policy {
    evaluation_interval = "60s"
    cooldown = "30s"
    check "size" {
      query = "nodes_needed"
      strategy "pass-through" {}
    }
    target "aws-asg" {
      aws_asg_name = "g2"
      node_class = "g2"
      node_cpu = 8000
      node_memory = 8000
      node_price = 2.79
      node_priority = 0
      node_drain_deadline = "30s"
      node_drain_grace = "10s"
      launch_timeout = "150s"
      settle_timeout = "90s"
      node_terminate_down_after = "2m"
      node_consolidate = true
      node_replace_outdated = true
      node_move_cost = "3m"
    }
  }
}

pool "g2" {
  count = 3
  cpu = 8000
  memory = 8000
  startup = "20s"
}

event "cloud" {
  at = "52.97s"
  pool = "g2"
  termination_suspended = true
}

event "cloud" {
  at = "62.97s"
  pool = "g2"
  termination_suspended = false
}

event "cloud" {
  at = "77.09s"
  pool = "g2"
  template = 2
}

event "cloud" {
  at = "12.98s"
  pool = "g2"
  template = 3
}

work "w0" {
  at = "1.88s"
  count = 4
  cpu = 200
  memory = 2100
  shutdown = "1s"
  node_class = "g2"
  lasts = "45.00s"
  migrate {
    max_parallel = 1
    min_healthy_time = "45s"
  }
}

work "w1" {
  at = "0s"
  count = 2
  cpu = 600
  memory = 1500
  shutdown = "25s"
  migrate {
    max_parallel = 1
    min_healthy_time = "10s"
  }
}

work "w2" {
  at = "164.15s"
  count = 3
  cpu = 3100
  memory = 500
  shutdown = "1s"
  node_class = "g2"
  migrate {
    max_parallel = 1
    min_healthy_time = "10s"
  }
}

work "w3" {
  at = "68.84s"
  count = 3
  cpu = 1200
  memory = 2000
  shutdown = "1s"
  migrate {
    max_parallel = 2
    min_healthy_time = "10s"
  }
}

work "agent" {
  type = "system"
  memory = 200
}

fault "error" {
  at = "120.27s"
  lasts = "279.73s"
  on = "drain"
}

event "restart" {
  at = "238.72s"
  down = "60s"
  on_agent = 1
}

event "reload" {
  at = "700.00s"
  scaling "g0" {
    enabled = true
    min = 0
    max = 40
    policy {
      evaluation_interval = "120s"
      cooldown = "60s"
      check "size" {
        query = "nodes_needed"
        strategy "pass-through" {}
      }
      target "aws-asg" {
        aws_asg_name = "g0"
        node_class = "g0"
        node_cpu = 16000
        node_memory = 16000
        node_price = 3.86
        node_priority = 0
        node_drain_deadline = "30s"
        node_drain_grace = "10s"
        launch_timeout = "150s"
        settle_timeout = "90s"
        node_consolidate = true
        node_replace_outdated = true
        node_move_cost = "0s"
      }
    }
  }
  scaling "g1" {
    enabled = true
    min = 0
    max = 40
    policy {
      evaluation_interval = "120s"
      cooldown = "30s"
      check "size" {
        query = "nodes_needed"
        strategy "pass-through" {}
      }
      target "aws-asg" {
        aws_asg_name = "g1"
        node_class = "g0"
        node_cpu = 4000
        node_memory = 4000
        node_price = 1.47
        node_priority = 0
        node_drain_deadline = "120s"
        node_drain_grace = "10s"
        launch_timeout = "150s"
        settle_timeout = "90s"
        node_purge = true
        node_consolidate = true
        node_move_cost = "0s"
      }
    }
  }
  scaling "g2" {
    enabled = true
    min = 0
    max = 40
    policy {
      evaluation_interval = "60s"
      cooldown = "30s"
      check "size" {
        query = "nodes_needed"
        strategy "pass-through" {}
      }
      target "aws-asg" {
        aws_asg_name = "g2"
        node_class = "g2"
        node_cpu = 8000
        node_memory = 8000
        node_price = 2.79
        node_priority = 0
        node_drain_deadline = "30s"
        node_drain_grace = "10s"
        launch_timeout = "150s"
        settle_timeout = "90s"
        node_terminate_down_after = "2m"
        node_consolidate = true
        node_replace_outdated = true
        node_move_cost = "0s"
      }
    }
  }
}

expect "all work for g0 runs" {
  pool = "g0"
  from = "1500s"
  blocked = 0
}

expect "g0 comes to rest" {
  pool = "g0"
  from = "1500s"
  actions = 0
  drains = 0
  terminations = 0
  ineligible = 0
}

expect "all work for g1 runs" {
  pool = "g1"
  from = "1500s"
  blocked = 0
}

expect "g1 comes to rest" {
  pool = "g1"
  from = "1500s"
  actions = 0
  drains = 0
  terminations = 0
  ineligible = 0
}

expect "all work for g2 runs" {
  pool = "g2"
  from = "1500s"
  blocked = 0
}

expect "g2 comes to rest" {
  pool = "g2"
  from = "1500s"
  actions = 0
  drains = 0
  terminations = 0
  ineligible = 0
}
