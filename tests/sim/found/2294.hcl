# The node bought for an outdated one counted as headroom, so none was bought in its zone.
version = 1
duration = "2600s"

agent {
  disruption_budget {
    nodes = "10%"
  }
}

scaling "g0" {
  enabled = true
  min = 0
  max = 40
  policy {
    evaluation_interval = "60s"
    cooldown = "120s"
    check "size" {
      query = "nodes_needed"
      strategy "pass-through" {}
    }
    target "aws-asg" {
      aws_asg_name = "g0"
      node_class = "g0"
      node_cpu = 4000
      node_memory = 4000
      node_priority = 0
      node_drain_deadline = "120s"
      node_drain_grace = "10s"
      launch_timeout = "150s"
      settle_timeout = "90s"
      node_consolidate = true
      node_replace_outdated = true
      node_headroom = 3
      node_headroom_cpu = 1500
      node_headroom_memory = 1000
      node_max_age = "10m"
      node_move_cost = "0s"
    }
  }
}

pool "g0" {
  count = 3
  cpu = 4000
  memory = 4000
  startup = "120s"
  zones = ["a", "b"]
}

event "cloud" {
  at = "207.80s"
  pool = "g0"
  template = 2
}

event "cloud" {
  at = "141.01s"
  pool = "g0"
  template = 3
}

scaling "g1" {
  enabled = true
  min = 0
  max = 40
  policy {
    evaluation_interval = "120s"
    cooldown = "120s"
    check "size" {
      query = "nodes_needed"
      strategy "pass-through" {}
    }
    target "aws-asg" {
      aws_asg_name = "g1"
      node_class = "g1"
      node_cpu = 4000
      node_memory = 4000
      node_priority = 0
      node_drain_deadline = "120s"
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

pool "g1" {
  count = 0
  cpu = 4000
  memory = 4000
  startup = "60s"
}

event "cloud" {
  at = "103.07s"
  pool = "g1"
  template = 2
}

work "w0" {
  at = "58.92s"
  count = 1
  cpu = 2600
  memory = 1600
  shutdown = "1s"
  node_class = "g0"
  type = "batch"
  lasts = "20s"
}

work "w1" {
  at = "61.61s"
  count = 3
  cpu = 1900
  memory = 1800
  shutdown = "1s"
  distinct_hosts = true
  node_class = "g0"
  lasts = "45.00s"
}

work "agent" {
  type = "system"
  memory = 200
}

fault "latency" {
  at = "82.45s"
  lasts = "317.55s"
  on = "cloud"
  pool = "g0"
  rate = 0.5
  delay = "4s"
}

fault "error" {
  at = "19.35s"
  lasts = "150.00s"
  on = "cloud"
  pool = "g0"
}

event "node" {
  at = "93.29s"
  pool = "g0"
  node = 2
  do = "disable"
}

event "node" {
  at = "243.29s"
  pool = "g0"
  node = 2
  do = "enable"
}

event "crash" {
  at = "199.87s"
  down = "5s"
  on_agent = 1
}

event "node" {
  at = "157.09s"
  pool = "g1"
  node = 1
  do = "drain"
}

event "node" {
  at = "307.09s"
  pool = "g1"
  node = 1
  do = "enable"
}

event "crash" {
  at = "218.33s"
  down = "5s"
  on_agent = 1
}

event "reload" {
  at = "700.00s"
  scaling "g0" {
    enabled = true
    min = 0
    max = 40
    policy {
      evaluation_interval = "60s"
      cooldown = "120s"
      check "size" {
        query = "nodes_needed"
        strategy "pass-through" {}
      }
      target "aws-asg" {
        aws_asg_name = "g0"
        node_class = "g0"
        node_cpu = 4000
        node_memory = 4000
        node_priority = 0
        node_drain_deadline = "120s"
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
      evaluation_interval = "120s"
      cooldown = "120s"
      check "size" {
        query = "nodes_needed"
        strategy "pass-through" {}
      }
      target "aws-asg" {
        aws_asg_name = "g1"
        node_class = "g1"
        node_cpu = 4000
        node_memory = 4000
        node_priority = 0
        node_drain_deadline = "120s"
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
