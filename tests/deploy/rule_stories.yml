# For `promtool test rules`, with one sample a minute. Each alert has a story: nearly wrong at first, then wrong.
# The query lists every alert that fires, so each story also shows that the others stay quiet.
rule_files: [../../deploy/prometheus/rules.yml]
tests:
  # One replica restarts, and later both are lost.
  - name: DeferralDown
    interval: 1m
    input_series:
      - series: 'up{job="deferral", instance="a"}'
        values: 1x4 0x2 1x11 0x20
      - series: 'up{job="deferral", instance="b"}'
        values: 1x19 0x20
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 7m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="DeferralDown"}', value: 1}]}

  # A replica restarts, and later stays down.
  - name: DeferralReplicaDown
    interval: 1m
    input_series:
      - &up
        series: 'up{job="deferral", instance="a"}'
        values: 1x200
      - series: 'up{job="deferral", instance="b"}'
        values: 1x4 0x2 1x11 0x20
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="DeferralReplicaDown"}', value: 1}]}

  # One scrape misses the database, and later one replica loses it.
  - name: DeferralDatabaseAway
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_database_up{job="deferral", instance="a"}'
        values: 1x30
      - series: 'deferral_database_up{job="deferral", instance="b"}'
        values: 1x4 0 1x13 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 22m, exp_samples: [{labels: '{alertname="DeferralDatabaseAway"}', value: 1}]}

  # Callers' mistakes don't count. 503s go from 0.5% to 5%.
  - name: DeferralRequestsFailing
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_requests_total{job="deferral", instance="a", decision="predict"}'
        values: 0+1000x40
      - series: 'deferral_errors_total{job="deferral", instance="a", status="422"}'
        values: 0+500x40
      - series: 'deferral_errors_total{job="deferral", instance="a", status="503"}'
        values: 0+5x20 150+50x19
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="DeferralRequestsFailing"}', value: 1}]}

  # The expert is always slow, and later the ledger is too.
  - name: DeferralSlow
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_stage_seconds_bucket{job="deferral", instance="a", stage="expert", le="1.0"}'
        values: 0x50
      - series: 'deferral_stage_seconds_bucket{job="deferral", instance="a", stage="expert", le="2.5"}'
        values: 0+100x50
      - series: 'deferral_stage_seconds_bucket{job="deferral", instance="a", stage="expert", le="+Inf"}'
        values: 0+100x50
      - series: 'deferral_stage_seconds_bucket{job="deferral", instance="a", stage="ledger", le="1.0"}'
        values: 0+100x20 2000x29
      - series: 'deferral_stage_seconds_bucket{job="deferral", instance="a", stage="ledger", le="2.5"}'
        values: 0+100x50
      - series: 'deferral_stage_seconds_bucket{job="deferral", instance="a", stage="ledger", le="+Inf"}'
        values: 0+100x50
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="DeferralSlow"}', value: 1}]}

  # Failures go from 5% to 30% of both replicas' calls.
  - name: DeferralExpertFailing
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_stage_seconds_count{job="deferral", instance="a", stage="expert"}'
        values: 0+50x40
      - series: 'deferral_stage_seconds_count{job="deferral", instance="b", stage="expert"}'
        values: 0+150x40
      - series: 'deferral_expert_failures_total{job="deferral", instance="a"}'
        values: 0+10x20 260+60x19
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="DeferralExpertFailing"}', value: 1}]}

  # A small expert's failures go from 10% to half. A quiet one fails on its few cases, and a paused one is known about.
  - name: DeferralTeamMemberFailing
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_consultations_total{job="deferral", instance="a", expert="big", outcome="charged"}'
        values: 0+1000x100
      - series: 'deferral_consultations_total{job="deferral", instance="a", expert="small", outcome="charged"}'
        values: 0+9x40 365+5x59
      - series: 'deferral_consultations_total{job="deferral", instance="a", expert="small", outcome="failed"}'
        values: 0+1x40 45+5x59
      - series: 'deferral_consultations_total{job="deferral", instance="a", expert="quiet", outcome="failed"}'
        values: 0+0.1x100
      - series: 'deferral_consultations_total{job="deferral", instance="a", expert="off", outcome="failed"}'
        values: 0+10x100
      - series: 'deferral_expert_paused{job="deferral", instance="a", expert="small"}'
        values: 0x100
      - series: 'deferral_expert_paused{job="deferral", instance="a", expert="off"}'
        values: 1x100
    promql_expr_test:
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - {expr: *firing, eval_time: 90m, exp_samples: [{labels: '{alertname="DeferralTeamMemberFailing"}', value: 1}]}
    alert_rule_test:
      - alertname: DeferralTeamMemberFailing
        eval_time: 90m
        exp_alerts:
          - exp_labels: {job: deferral, severity: warning, expert: small}
            exp_annotations: {summary: "50% of the consultations of small end with no answer."}

  # Fallbacks go from 2% to 20% of deferrals.
  - name: DeferralFallingBack
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_requests_total{job="deferral", instance="a", decision="predict"}'
        values: 0+900x120
      - series: 'deferral_requests_total{job="deferral", instance="a", decision="defer"}'
        values: 0+100x120
      - series: 'deferral_fallbacks_total{job="deferral", instance="a"}'
        values: 0+2x60 140+20x59
    promql_expr_test:
      - {expr: *firing, eval_time: 60m, exp_samples: []}
      - {expr: *firing, eval_time: 100m, exp_samples: [{labels: '{alertname="DeferralFallingBack"}', value: 1}]}

  # Both replicas report one case, which ages past four hours.
  - name: DeferralQueueStale
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_queue_oldest_seconds{job="deferral", instance="a"}'
        values: 13200+60x40
      - series: 'deferral_queue_oldest_seconds{job="deferral", instance="b"}'
        values: 13200+60x40
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="DeferralQueueStale"}', value: 1}]}

  # One team's case is stale, and the alert names that team alone.
  - name: a stale queue in a team
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_queue_oldest_seconds{job="deferral", instance="a"}'
        values: 18000x20
      - series: 'deferral_expert_queue_oldest_seconds{job="deferral", instance="a", expert="senior"}'
        values: 18000x20
      - series: 'deferral_expert_queue_oldest_seconds{job="deferral", instance="a", expert="junior"}'
        values: 60x20
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="DeferralQueueStale"}', value: 1}]}
    alert_rule_test:
      - alertname: DeferralQueueStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: deferral, severity: warning, expert: senior}
            exp_annotations: {summary: "The oldest case of senior has waited 5h 0m 0s."}

  # A cap of 0, then a cap of 100 that is nearly spent, then spent.
  - name: DeferralBudgetSpent
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_budget_count{job="deferral", instance="a"}'
        values: 0x20 100x40
      - series: 'deferral_budget_used{job="deferral", instance="a"}'
        values: 0x20 99x19 100x20
      - series: 'deferral_budget_count{job="deferral", instance="b"}'
        values: 0x20 100x40
      - series: 'deferral_budget_used{job="deferral", instance="b"}'
        values: 0x20 99x19 100x20
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - {expr: *firing, eval_time: 55m, exp_samples: [{labels: '{alertname="DeferralBudgetSpent"}', value: 1}]}

  # One expert's cap is nearly spent, then spent. Another's is 0, and a third is paused.
  - name: DeferralExpertCapSpent
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_expert_budget_count{job="deferral", instance="a", expert="senior"}'
        values: 100x40
      - series: 'deferral_expert_budget_used{job="deferral", instance="a", expert="senior"}'
        values: 99x20 100x19
      - series: 'deferral_expert_budget_count{job="deferral", instance="a", expert="none"}'
        values: 0x40
      - series: 'deferral_expert_budget_used{job="deferral", instance="a", expert="none"}'
        values: 0x40
      - series: 'deferral_expert_budget_count{job="deferral", instance="a", expert="off"}'
        values: 5x40
      - series: 'deferral_expert_budget_used{job="deferral", instance="a", expert="off"}'
        values: 5x40
      - series: 'deferral_expert_paused{job="deferral", instance="a", expert="off"}'
        values: 1x40
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="DeferralExpertCapSpent"}', value: 1}]}
    alert_rule_test:
      - alertname: DeferralExpertCapSpent
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: deferral, severity: warning, expert: senior}
            exp_annotations: {summary: "The cap of senior is spent, so its inputs go to others until the period ends."}

  # Drift that passes, then drift that lasts.
  - name: DeferralDrifted
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_gain_drifted{job="deferral", instance="a"}'
        values: 1x20 0x9 1x40
      - series: 'deferral_gain_drifted{job="deferral", instance="b"}'
        values: 1x20 0x9 1x40
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 65m, exp_samples: [{labels: '{alertname="DeferralDrifted"}', value: 1}]}

  # Version 1 was bad but is no longer served. Version 2's interval narrows until it is clearly too high.
  - name: DeferralCostUnderestimated
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_model_version{job="deferral", instance="a"}'
        values: 2x80
      - series: 'deferral_system_cost{job="deferral", instance="a", model_version="1", kind="expected", bound="value"}'
        values: 10x80
      - series: 'deferral_system_cost{job="deferral", instance="a", model_version="1", kind="realized", bound="low"}'
        values: 30x80
      - series: 'deferral_system_cost{job="deferral", instance="a", model_version="2", kind="expected", bound="value"}'
        values: 10x80
      - series: 'deferral_system_cost{job="deferral", instance="a", model_version="2", kind="realized", bound="value"}'
        values: 15x80
      - series: 'deferral_system_cost{job="deferral", instance="a", model_version="2", kind="realized", bound="low"}'
        values: 10.5x40 13x39
    promql_expr_test:
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - {expr: *firing, eval_time: 75m, exp_samples: [{labels: '{alertname="DeferralCostUnderestimated"}', value: 1}]}

  # None wait, then a backlog drains, then one event is stuck.
  - name: DeferralWebhooksStuck
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_webhooks_undelivered{job="deferral", instance="a"}'
        values: 0x25 300-10x29 1x30
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: []}
      - {expr: *firing, eval_time: 55m, exp_samples: []}
      - {expr: *firing, eval_time: 85m, exp_samples: [{labels: '{alertname="DeferralWebhooksStuck"}', value: 1}]}

  # Replica b restarts, and the queue is so long that no consultation has settled.
  - name: the rate and the cost
    interval: 1m
    input_series:
      - series: 'deferral_requests_total{job="deferral", instance="a", decision="predict"}'
        values: 0+240x10
      - series: 'deferral_requests_total{job="deferral", instance="a", decision="defer"}'
        values: 0+60x10
      - series: 'deferral_requests_total{job="deferral", instance="b", decision="defer"}'
        values: 600+60x7 60+60x2
      - series: 'deferral_requests_total{job="deferral", instance="b", decision="predict"}'
        values: 1200+120x7 120+120x2
      - series: 'deferral_cost_total{job="deferral", instance="a", kind="consultation"}'
        values: 0x10
      - series: 'deferral_ledger_requests{job="deferral", instance="a"}'
        values: 9000+480x10
      - series: 'deferral_ledger_cost{job="deferral", instance="a", kind="consultation"}'
        values: 500+15x10
      - series: 'deferral_ledger_requests{job="deferral", instance="b"}'
        values: 9000+480x10
      - series: 'deferral_ledger_cost{job="deferral", instance="b", kind="consultation"}'
        values: 500+15x10
    promql_expr_test:
      - expr: round(1000 * job:deferral_deferred_per_request:ratio_rate5m)
        eval_time: 10m
        exp_samples:
          - {labels: '{job="deferral"}', value: 250}
      - expr: round(1000 * job_kind:deferral_system_cost:ratio_delta5m)
        eval_time: 10m
        exp_samples:
          - {labels: '{job="deferral", kind="consultation"}', value: 3125}

  # A breach that passes at once, and one that stays.
  - name: DeferralGoalBreached
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_goal_state{job="deferral", instance="a", state="breached", cause="cap"}'
        values: 0x4 1x2 0x11 1x20
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="DeferralGoalBreached"}', value: 1}]}
    alert_rule_test:
      - alertname: DeferralGoalBreached
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: deferral, severity: critical}
            exp_annotations: {summary: "The goal's state is breached, with the cause cap."}

  # Neither idleness counts, nor a risk with the estimate above the target. Then two hours do: unknown, and below it.
  - name: DeferralGoalInDoubt
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_goal_state{job="deferral", instance="a", state="unknown", cause="no_requests"}'
        values: 1x29 stale
      - series: 'deferral_goal_state{job="deferral", instance="a", state="unknown", cause="no_truth"}'
        values: _x60 1x59 stale
      - series: 'deferral_goal_state{job="deferral", instance="a", state="at_risk", cause="too_close"}'
        values: _x30 1x29 stale
      - series: 'deferral_goal_state{job="deferral", instance="a", state="at_risk", cause="misses"}'
        values: _x120 1x80
    promql_expr_test:
      - {expr: *firing, eval_time: 170m, exp_samples: []}
      - {expr: *firing, eval_time: 190m, exp_samples: [{labels: '{alertname="DeferralGoalInDoubt"}', value: 1}]}

  # Two rounds fail and the next works. Later they keep failing.
  - name: DeferralLearningFailing
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_learning_failures{job="deferral", instance="a"}'
        values: 1 2x10 0x7 1 2 3x20
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="DeferralLearningFailing"}', value: 1}]}

  # The ledger is busy for a moment, and later it keeps failing, so that nothing is decided.
  - name: DeferralProxyFailing
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_requests_total{job="deferral", instance="a", decision="predict"}'
        values: 0+100x20 2000x79
      - series: 'deferral_relayed_total{job="deferral", instance="a", reason="failed"}'
        values: 0x4 80x15 180+100x79
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 95m, exp_samples: [{labels: '{alertname="DeferralProxyFailing"}', value: 1}]}

  # A fifth of the requests are the task's. Then the app is idle but for a check each minute, and then its prompt changes.
  # The few 5xx are a large share of the decisions, but not of the requests.
  - name: DeferralProxyOnlyRelaying
    interval: 1m
    input_series:
      - *up
      - series: 'deferral_requests_total{job="deferral", instance="a", decision="predict"}'
        values: 0+20x60 1200x139
      - series: 'deferral_relayed_total{job="deferral", instance="a", reason="other_prompt"}'
        values: 0+80x60 4800x69 4900+100x69
      - series: 'deferral_relayed_total{job="deferral", instance="a", reason="other_route"}'
        values: 0+1x200
      - series: 'deferral_errors_total{job="deferral", instance="a", status="502"}'
        values: 0+0.5x60 30x139
    promql_expr_test:
      - {expr: *firing, eval_time: 60m, exp_samples: []}
      - {expr: *firing, eval_time: 130m, exp_samples: []}
      - {expr: *firing, eval_time: 170m, exp_samples: [{labels: '{alertname="DeferralProxyOnlyRelaying"}', value: 1}]}
