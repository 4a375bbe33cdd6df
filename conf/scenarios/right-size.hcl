# A task that reserves far more than it uses is shrunk, and grown again when a release needs more.
version  = 1
duration = "4h"

agent {
  dynamic_application_sizing { apply = true } # without this, the policies only advise
}

job "shop" {
  group "web" {
    count = 3

    task "server" {
      resources {
        cpu    = 2000
        memory = 2048
      }

      scaling "cpu" {
        min = 100
        policy { apply = true }
      }

      scaling "mem" {
        min = 128
        max = 4096
        policy { apply = true }
      }
    }
  }
}

service "shop" {
  task "server" {
    history = "168h" # Prometheus has the week before the run

    cpu { # MHz of each instance
      base = 300
      daily { swing = 0.3 }
      noise { size = 0.05 }
    }

    memory { # MB of each instance
      base = 400
      daily { swing = 0.1 }
    }
  }
}

event "deploy" {
  at                 = "2h"
  preserve_resources = true
  use { cpu = 3 }
}

expect "it gives back what it does not use" {
  from  = "30m"
  until = "2h"
  cpu { reserved = "390..700" }
  memory { reserved = "440..700" }
}

expect "it grows with the release" {
  from = "3h30m"
  cpu { reserved = ">= 650" }
}

expect "nothing is killed" {
  memory { kills = 0 }
}
