# The node bought for an outdated one went first, as that one's work was put in the headroom.
version = 1
duration = "1900s"

agent {
  disruption_budget {
    nodes = "30%"
  }
}

scaling "g0" {
  enabled = true
  min = 0
  max = 40
  policy {
    evaluation_interval = "60s"
    cooldown = "60s"
    check "size" {
      query = "nodes_needed"
      strategy "pass-through" {}
    }
    target "aws-asg" {
      aws_asg_name = "g0"
      node_class = "g0"
      node_cpu = 4000
      node_memory = 4000
      node_price = 1.04
      node_priority = 0
      node_drain_deadline = "30s"
      node_drain_grace = "10s"
      launch_timeout = "150s"
      settle_timeout = "90s"
      node_consolidate = true
      node_replace_outdated = true
      node_headroom = 3
      node_headroom_cpu = 1500
      node_headroom_memory = 1000
      node_move_cost = "1m"
    }
  }
}

pool "g0" {
  count = 2
  cpu = 4000
  memory = 4000
  startup = "60s"
}

event "cloud" {
  at = "127.01s"
  pool = "g0"
  never_join = 2
}

event "cloud" {
  at = "277.01s"
  pool = "g0"
  never_join = 0
}

event "cloud" {
  at = "77.33s"
  pool = "g0"
  template = 2
}

scaling "g1" {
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
      aws_asg_name = "g1"
      node_class = "g1"
      node_cpu = 4000
      node_memory = 4000
      node_price = 0.70
      node_priority = 1
      node_drain_deadline = "30s"
      node_drain_grace = "10s"
      launch_timeout = "150s"
      settle_timeout = "90s"
      node_terminate_down_after = "2m"
      node_consolidate = true
      node_move_cost = "3m"
    }
  }
}

pool "g1" {
  count = 1
  cpu = 4000
  memory = 4000
  startup = "120s"
}

work "w0" {
  at = "47.43s"
  count = 1
  cpu = 3500
  memory = 3500
  shutdown = "1s"
  lasts = "10.00s"
  migrate {
    max_parallel = 1
    min_healthy_time = "10s"
  }
}

work "w1" {
  at = "0s"
  count = 2
  cpu = 2100
  memory = 3200
  shutdown = "1s"
  migrate {
    max_parallel = 2
    min_healthy_time = "10s"
  }
}

work "w2" {
  at = "0s"
  count = 3
  cpu = 1700
  memory = 1300
  shutdown = "25s"
  migrate {
    max_parallel = 2
    min_healthy_time = "10s"
  }
}

work "w3" {
  at = "296.04s"
  count = 5
  cpu = 300
  memory = 200
  shutdown = "1s"
  distinct_hosts = true
  type = "batch"
  lasts = "240s"
}

work "w4" {
  at = "105.87s"
  count = 3
  cpu = 200
  memory = 400
  shutdown = "1s"
  type = "batch"
  lasts = "240s"
}

fault "cut" {
  at = "49.89s"
  lasts = "45.00s"
  on = "nomad"
}

fault "hang" {
  at = "119.07s"
  lasts = "45.00s"
  on = "cloud"
  pool = "g1"
}

fault "lost-reply" {
  at = "43.76s"
  lasts = "356.24s"
  on = "drain"
}

event "reload" {
  at = "7.34s"
  agent {
  }
}

event "reload" {
  at = "157.28s"
  scaling "g0" {
    enabled = false
    min = 0
    max = 40
    policy {
      evaluation_interval = "60s"
      cooldown = "60s"
      check "size" {
        query = "nodes_needed"
        strategy "pass-through" {}
      }
      target "aws-asg" {
        aws_asg_name = "g0"
        node_class = "g0"
        node_cpu = 4000
        node_memory = 4000
        node_price = 1.04
        node_priority = 0
        node_drain_deadline = "30s"
        node_drain_grace = "10s"
        launch_timeout = "150s"
        settle_timeout = "90s"
        node_consolidate = true
        node_replace_outdated = true
        node_headroom = 3
        node_headroom_cpu = 1500
        node_headroom_memory = 1000
        node_move_cost = "1m"
      }
    }
  }
}

event "reload" {
  at = "400.00s"
  scaling "g0" {
    enabled = true
    min = 0
    max = 40
    policy {
      evaluation_interval = "60s"
      cooldown = "60s"
      check "size" {
        query = "nodes_needed"
        strategy "pass-through" {}
      }
      target "aws-asg" {
        aws_asg_name = "g0"
        node_class = "g0"
        node_cpu = 4000
        node_memory = 4000
        node_price = 1.04
        node_priority = 0
        node_drain_deadline = "30s"
        node_drain_grace = "10s"
        launch_timeout = "150s"
        settle_timeout = "90s"
        node_consolidate = true
        node_replace_outdated = true
        node_headroom = 3
        node_headroom_cpu = 1500
        node_headroom_memory = 1000
        node_move_cost = "1m"
      }
    }
  }
}

event "node" {
  at = "243.15s"
  pool = "g1"
  node = 1
  do = "disable"
}

event "node" {
  at = "288.15s"
  pool = "g1"
  node = 1
  do = "enable"
}

event "reload" {
  at = "700.00s"
  scaling "g0" {
    enabled = true
    min = 0
    max = 40
    policy {
      evaluation_interval = "60s"
      cooldown = "60s"
      check "size" {
        query = "nodes_needed"
        strategy "pass-through" {}
      }
      target "aws-asg" {
        aws_asg_name = "g0"
        node_class = "g0"
        node_cpu = 4000
        node_memory = 4000
        node_price = 1.04
        node_priority = 0
        node_drain_deadline = "30s"
        node_drain_grace = "10s"
        launch_timeout = "150s"
        settle_timeout = "90s"
        node_consolidate = true
        node_replace_outdated = true
        node_headroom = 3
        node_headroom_cpu = 1500
        node_headroom_memory = 1000
        node_move_cost = "0s"
      }
    }
  }
  scaling "g1" {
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
        aws_asg_name = "g1"
        node_class = "g1"
        node_cpu = 4000
        node_memory = 4000
        node_price = 0.70
        node_priority = 1
        node_drain_deadline = "30s"
        node_drain_grace = "10s"
        launch_timeout = "150s"
        settle_timeout = "90s"
        node_terminate_down_after = "2m"
        node_consolidate = true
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
