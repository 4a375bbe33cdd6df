# Prometheus rules. Scrape every agent at /v1/metrics?format=prometheus.
# Give the agents of each Nomad cluster a scrape job of their own.
groups:
  - name: autoscaler
    rules:
      - alert: AutoscalerPolicyStalled
        expr: |
          (
            time() - nomad_autoscaler_policy_last_success_seconds
              > 3 * nomad_autoscaler_policy_interval_seconds
              # The sample is as old as the last scrape.
              + time() - timestamp(nomad_autoscaler_policy_last_success_seconds)
          )
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Policy {{ $labels.policy_name }} has had no evaluation without a failure."
          description: "The agent's log names the step that fails."

      - alert: AutoscalerPolicyInvalid
        expr: |
          nomad_autoscaler_policy_alert{alert="invalid"}
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Policy {{ $labels.policy_name }} is invalid."
          description: "It does not run, or runs its last good version. `autoscaler status` has the error."

      - alert: AutoscalerNoData
        expr: |
          nomad_autoscaler_policy_alert{alert="no-data"}
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A check of {{ $labels.policy_name }} has no data."
          description: "Its query matches nothing or its series has ended, so it cannot ask for more."

      - alert: AutoscalerShortAtMax
        expr: |
          nomad_autoscaler_policy_alert{alert="short-at-max"}
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy_name }} needs more than its max."
          description: "A check asks for more than the policy allows."

      - alert: AutoscalerUnmet
        expr: |
          nomad_autoscaler_policy_alert{alert="unmet"}
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Fewer of {{ $labels.policy_name }} run than are desired."
          description: "Nomad cannot place them, they keep failing, or the cloud does not launch them."

      - alert: AutoscalerBlocked
        expr: |
          nomad_autoscaler_policy_alert{alert="blocked"}
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy_name }} wants a change that it cannot make."
          description: "`autoscaler status` names what is in the way."

      - alert: AutoscalerReleaseFailed
        expr: |
          nomad_autoscaler_policy_alert{alert="release-failed"}
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.policy_name }} is not scaled, because a release has failed."
          description: "Revert the job, or release a version that works."

      - alert: AutoscalerPauseForgotten
        expr: |
          nomad_autoscaler_policy_alert{alert="forgotten"}
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy_name }} has long been paused or pinned."
          description: "It has been 24 hours, or 4 for a pause with no end. `autoscaler resume` ends it."

      - alert: AutoscalerTaskAtRisk
        expr: |
          nomad_autoscaler_policy_alert{alert="at-risk"}
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy_name }} is too small, and has not grown."
          description: "The task is killed or close to its limit. `autoscaler status` says what holds it back."

      - alert: AutoscalerResizeFailed
        expr: |
          nomad_autoscaler_policy_alert{alert="resize-failed"}
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "A resize of {{ $labels.policy_name }} has failed."
          description: "`autoscaler status` says what went wrong, and whether the old size is back."

      - alert: AutoscalerDrainStuck
        expr: |
          (nomad_autoscaler_pool_drain_overdue_seconds > 0)
          * on (instance, policy_id) group_left (policy_name) nomad_autoscaler_policy_info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A node of {{ $labels.policy_name }} is still there after its drain's deadline."
          description: "It has been neither terminated nor put back."

      - alert: AutoscalerReloadFailed
        expr: nomad_autoscaler_agent_reload_last_ok == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The last reload of {{ $labels.instance }} found errors."
          description: "It runs on the last good version of its config or of a policy file, if it has one."

      - alert: AutoscalerNotReady
        expr: nomad_autoscaler_agent_ready == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} lacks policies, or cannot use its lock."
          description: "Its /v1/ready names the problem."

      # The next rule forgets a lock an hour after its last agent has gone.
      - alert: AutoscalerAbsent
        expr: absent(nomad_autoscaler_agent_ready)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No agent is being scraped."

      - alert: AutoscalerNoLeader
        expr: |
          sum by (job, lock) (nomad_autoscaler_ha_shards_held)
            < max by (job, lock) (nomad_autoscaler_ha_shards unless nomad_autoscaler_ha_conflict == 1)
          or
          (
            max by (job, lock) (max_over_time(nomad_autoscaler_ha_shards[1h]))
              unless on (job, lock) nomad_autoscaler_ha_conflict == 0
          )
        # Longer than a failover with the default lock_ttl and lock_delay.
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No agent holds {{ $labels.lock }}, or some of its shards."
          description: "Those policies are not scaled, unless nomad-autoscaler holds the lock."
