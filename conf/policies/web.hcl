# Aims at 100 requests a second for each instance of the group "app" in the job "web".
scaling "web" {
  enabled = true
  type    = "horizontal"
  min     = 1
  max     = 10

  policy {
    evaluation_interval  = "10s"
    cooldown             = "5m"
    cooldown_on_scale_up = "1m"

    check "requests" {
      source = "prometheus"
      query  = "avg(rate(http_requests_total{job=\"web\"}[1m]))"

      strategy "target-value" {
        target         = 100
        max_scale_down = 2
      }
    }

    target "nomad-target" {
      Namespace = "default"
      Job       = "web"
      Group     = "app"

      # Records what it would do as an event on the job. Remove it to really scale.
      dry-run = true
    }
  }
}
