# Each replica is one target of the job "deferral". docs/how-to/monitor.md says what to do about each alert.
groups:
  - name: deferral
    rules:
      # A share of nothing is left out (`> 0`), rather than recorded as NaN.
      - record: job:deferral_requests:rate5m
        expr: sum by (job) (rate(deferral_requests_total{job="deferral"}[5m]))
      - record: job:deferral_deferred:rate5m
        expr: sum by (job) (rate(deferral_requests_total{job="deferral", decision="defer"}[5m]))
      # With what a proxy relays, which is no decision.
      - record: job:deferral_served:rate5m
        expr: |
          sum by (job) (rate(deferral_requests_total{job="deferral"}[5m]) or rate(deferral_relayed_total{job="deferral"}[5m]))
      - record: job:deferral_server_errors:rate5m
        expr: sum by (job) (rate(deferral_errors_total{job="deferral", status=~"5.."}[5m]))
      - record: job:deferral_deferred_per_request:ratio_rate5m
        expr: job:deferral_deferred:rate5m / (job:deferral_requests:rate5m > 0)
      - record: job:deferral_expert_failures_per_call:ratio_rate5m
        expr: |
          sum by (job) (rate(deferral_expert_failures_total{job="deferral"}[5m]))
          / (sum by (job) (rate(deferral_stage_seconds_count{job="deferral", stage="expert"}[5m])) > 0)
      - record: job_expert_outcome:deferral_consultations:increase30m
        expr: sum by (job, expert, outcome) (increase(deferral_consultations_total{job="deferral"}[30m]))
      # Per 100 requests. Both sums count the ledger once for each replica, which cancels.
      # With max, the two sides could come from different replicas, scraped at different moments.
      - record: job_kind:deferral_system_cost:ratio_delta5m
        expr: |
          100 * sum by (job, kind) (delta(deferral_ledger_cost{job="deferral"}[5m]))
          / on (job) group_left () (sum by (job) (delta(deferral_ledger_requests{job="deferral"}[5m])) > 0)
      - record: job_stage:deferral_stage_seconds:p99_5m
        expr: |
          histogram_quantile(0.99, sum by (job, stage, le) (rate(deferral_stage_seconds_bucket{job="deferral"}[5m]))) >= 0

      - alert: DeferralDown
        expr: absent(up{job="deferral"} == 1)
        for: 1m
        labels: {severity: critical, job: deferral}
        annotations:
          summary: Prometheus can't scrape any replica.
      - alert: DeferralReplicaDown
        expr: up{job="deferral"} == 0 and on (job) up{job="deferral"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus can't scrape {{ $labels.instance }}.
      - alert: DeferralDatabaseAway
        expr: deferral_database_up{job="deferral"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't read the database."
      - alert: DeferralRequestsFailing
        expr: job:deferral_server_errors:rate5m / (job:deferral_server_errors:rate5m + job:deferral_served:rate5m) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end in a 5xx."
      # The expert's stages are left out: a slow expert is normal, and has a timeout of its own.
      - alert: DeferralSlow
        expr: job_stage:deferral_stage_seconds:p99_5m{stage=~"decode|score|ledger"} > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.stage }} stage takes {{ $value | humanizeDuration }} at the 99th percentile.
      - alert: DeferralExpertFailing
        expr: job:deferral_expert_failures_per_call:ratio_rate5m > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to the expert fail."
      # In a team, the others hide one that fails: they take its inputs, so nothing falls back.
      # A few are let pass, since one unanswerable case is a large share of a quiet half hour.
      - alert: DeferralTeamMemberFailing
        expr: |
          (job_expert_outcome:deferral_consultations:increase30m{outcome="failed"} >= 5)
          / ignoring (outcome) sum without (outcome) (job_expert_outcome:deferral_consultations:increase30m) > 0.2
          and on (job) count by (job) (max by (job, expert) (deferral_expert_paused{job="deferral"})) > 1
          unless on (job, expert) deferral_expert_paused{job="deferral"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the consultations of {{ $labels.expert }} end with no answer."
      # Over an hour, since a small team's cases expire one at a time, minutes apart.
      - alert: DeferralFallingBack
        expr: |
          sum by (job) (rate(deferral_fallbacks_total{job="deferral"}[1h]))
          > 0.05 * sum by (job) (rate(deferral_requests_total{job="deferral", decision="defer"}[1h]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the last hour's deferrals got no expert's answer.
      # One for each team. Cases left by a team that has been removed are only in the gauge of the whole queue.
      - alert: DeferralQueueStale
        expr: |
          max by (job, expert) (deferral_expert_queue_oldest_seconds{job="deferral"}) > 4 * 3600
          or on (job) max by (job) (deferral_queue_oldest_seconds{job="deferral"}) > 4 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The oldest case{{ with $labels.expert }} of {{ . }}{{ end }} has waited {{ $value | humanizeDuration }}.
      # A cap of 0 turns the expert off on purpose.
      - alert: DeferralBudgetSpent
        expr: max by (job) (deferral_budget_used{job="deferral"}) >= (max by (job) (deferral_budget_count{job="deferral"}) > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cap on consultations is spent, so the model answers everything until the period ends.
      - alert: DeferralExpertCapSpent
        expr: |
          max by (job, expert) (deferral_expert_budget_used{job="deferral"})
          >= (max by (job, expert) (deferral_expert_budget_count{job="deferral"}) > 0)
          unless on (job, expert) deferral_expert_paused{job="deferral"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cap of {{ $labels.expert }} is spent, so its inputs go to others until the period ends.
      # The cause is left out of the labels, or each change of it would start the wait again.
      - alert: DeferralGoalBreached
        expr: max by (job) (deferral_goal_state{job="deferral", state="breached"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: &goal_summary >-
            {{ with query "deferral_goal_state{job='deferral'} == 1" }}The goal's state is {{ first . | label "state" }},
            with the cause {{ first . | label "cause" }}.{{ end }}
      # A healthy service is often at risk by chance, and makes up for it. So `too_close` doesn't count.
      - alert: DeferralGoalInDoubt
        expr: max by (job) (deferral_goal_state{job="deferral", state=~"at_risk|unknown", cause!~"no_requests|too_close"}) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: *goal_summary
      - alert: DeferralLearningFailing
        expr: max by (job) (deferral_learning_failures{job="deferral"}) >= 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last {{ $value }} rounds of learning have failed, so the model no longer improves.
      # Callers still get their answers, so nothing else shows it. One bad moment is in a rate for only five minutes.
      - alert: DeferralProxyFailing
        expr: sum by (job) (rate(deferral_relayed_total{job="deferral", reason="failed"}[5m])) / job:deferral_served:rate5m > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are relayed because the model or the ledger failed."
      # A few are let pass, such as an idle app's checks that the provider is up.
      - alert: DeferralProxyOnlyRelaying
        expr: |
          (sum by (job) (increase(deferral_relayed_total{job="deferral", reason!="failed"}[30m])) >= 50)
          > 9 * sum by (job) (increase(deferral_requests_total{job="deferral"}[30m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of requests aren't the proxy's task, so it saves next to nothing. The app's prompt may have changed.
      - alert: DeferralDrifted
        expr: max by (job) (deferral_gain_drifted{job="deferral"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Recent gains are unlike the model's usual ones, so expected costs may no longer hold.
      - alert: DeferralCostUnderestimated
        expr: |
          max by (job, model_version) (deferral_system_cost{job="deferral", kind="realized", bound="low"})
          > 1.1 * max by (job, model_version) (deferral_system_cost{job="deferral", kind="expected"})
          and on (job, model_version) count_values by (job) ("model_version", deferral_model_version{job="deferral"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: By the truth, version {{ $labels.model_version }} costs over 10% more than it expects.
      # A busy service always has some undelivered, but their number doesn't hold or grow for long.
      - alert: DeferralWebhooksStuck
        expr: |
          max by (job) (deferral_webhooks_undelivered{job="deferral"})
          >= (max by (job) (deferral_webhooks_undelivered{job="deferral"} offset 5m) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} events are waiting for the webhook's receiver."
