# An ordinary jobspec. The scenarios beside this folder use it as it is.
job "shop" {
  group "app" {
    count = 4

    scaling {
      min = 2
      max = 30

      policy {
        evaluation_interval  = "10s"
        cooldown             = "5m"
        cooldown_on_scale_up = "1m"

        check "requests" {
          source = "prometheus"
          query  = "avg(rate(http_requests_total{job=\"shop\"}[1m]))"

          strategy "target-value" {
            target    = 70
            threshold = 0.1
          }
        }
      }
    }

    task "server" {
      driver = "docker"

      config {
        image = "shop:1"
      }
    }
  }
}
