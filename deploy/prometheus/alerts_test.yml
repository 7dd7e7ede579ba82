# Run with: promtool test rules deploy/prometheus/alerts_test.yml
# Each alert must be quiet in the healthy first minutes, and fire after them.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'payonce_state_lost{source="order",cause="database_restored"}', values: 0x10 1x60}
      - {series: 'payonce_state_lost{source="order",cause="kafka_lost"}', values: 0x70}
    alert_rule_test:
      - {alertname: StateLost, eval_time: 9m, exp_alerts: []}
      - alertname: StateLost
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: page, cause: database_restored}
            exp_annotations:
              summary: The pipeline stands still (database_restored). Run `payonce recover`.
              runbook: docs/operations.md#statelost

  - interval: 1m
    input_series:
      - {series: 'payonce_audit_findings{kind="lost"}', values: 0x10 1x60}
    alert_rule_test:
      - {alertname: AuditHasFindings, eval_time: 9m, exp_alerts: []}
      - alertname: AuditHasFindings
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: page, kind: lost}
            exp_annotations:
              summary: The audit names orders that are lost, duplicated or wrongly charged.
              runbook: docs/operations.md#audithasfindings

  - interval: 1m
    input_series:
      - {series: 'payonce_consumer_offset_resets_total{group="payment"}', values: _x10 1x60}
    alert_rule_test:
      - {alertname: OffsetsLost, eval_time: 9m, exp_alerts: []}
      - alertname: OffsetsLost
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: A topic no longer held a consumer's position. Records may be lost.
              runbook: docs/operations.md#offsetslost

  - interval: 1m
    input_series:
      - {series: 'up{job="payonce",service="payment",instance="a"}', values: 1x10 stale}
      - {series: 'up{job="payonce",service="order",instance="b"}', values: 1x70}
      - {series: 'up{job="payonce",service="order",instance="c"}', values: 0x70}
    alert_rule_test:
      - {alertname: ServiceDown, eval_time: 9m, exp_alerts: []}
      - alertname: ServiceDown
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: page, service: payment}
            exp_annotations:
              summary: No instance of a service answers.
              runbook: docs/operations.md#servicedown

  - interval: 1m
    input_series:
      - {series: 'payonce_orders_refused_total{reason="busy"}', values: 0x10 60+60x60}
      - {series: 'payonce_orders_refused_total{reason="invalid"}', values: 0+600x70}
    alert_rule_test:
      - {alertname: OrdersRefused, eval_time: 9m, exp_alerts: []}
      - alertname: OrdersRefused
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: The order API turns valid orders away.
              runbook: docs/operations.md#ordersrefused

  - interval: 1m
    input_series:
      - {series: 'payonce_outbox_oldest_age_seconds{outbox="order_outbox"}', values: 1x10 60+60x60}
    alert_rule_test:
      - {alertname: OutboxStuck, eval_time: 9m, exp_alerts: []}
      - alertname: OutboxStuck
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: page, outbox: order_outbox}
            exp_annotations:
              summary: Events wait in an outbox and do not reach Kafka.
              runbook: docs/operations.md#outboxstuck

  - interval: 1m
    input_series:
      - {series: 'payonce_kafka_transaction_hanging{service="order"}', values: 0x10 1x60}
      - {series: 'payonce_kafka_transaction_hanging{service="gateway"}', values: 0x70}
    alert_rule_test:
      - {alertname: TransactionHanging, eval_time: 9m, exp_alerts: []}
      - alertname: TransactionHanging
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Kafka has left a transaction open that the services cannot repair, and readers are held up.
              runbook: docs/operations.md#transactionhanging

  - interval: 1m
    input_series:
      - {series: 'payonce_breaker_open', values: 0 1 0x8 1x60}
    alert_rule_test:
      - {alertname: BreakerOpen, eval_time: 9m, exp_alerts: []}
      - alertname: BreakerOpen
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Payments wait because the provider fails for everyone.
              runbook: docs/operations.md#breakeropen

  - interval: 1m
    input_series:
      - {series: 'payonce_consumer_lag{group="payment",instance="a"}', values: 10x10 6000x60}
      - {series: 'payonce_consumer_lag{group="payment",instance="b"}', values: 6000x70}
      - {series: 'payonce_consumer_lag{group="payment-retry-1"}', values: 50000x70}
    alert_rule_test:
      - {alertname: ConsumerLagging, eval_time: 9m, exp_alerts: []}
      - alertname: ConsumerLagging
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: page, group: payment}
            exp_annotations:
              summary: A consumer group is far behind.
              runbook: docs/operations.md#consumerlagging

  - interval: 1m
    input_series:
      - {series: 'payonce_consumer_commits_total{group="payment",result="committed"}', values: 0+60x70}
      - {series: 'payonce_consumer_commits_total{group="payment",result="aborted"}', values: 0+1x10 70+60x60}
    alert_rule_test:
      - {alertname: CommitsFailing, eval_time: 9m, exp_alerts: []}
      - alertname: CommitsFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: ticket, group: payment}
            exp_annotations:
              summary: More than a tenth of a group's commits abort or end unknown.
              runbook: docs/operations.md#commitsfailing

  - interval: 1m
    input_series:
      - {series: 'payonce_dead_letter_oldest_age_seconds', values: 0+100x70}
    alert_rule_test:
      - {alertname: DeadLettersWaiting, eval_time: 9m, exp_alerts: []}
      - alertname: DeadLettersWaiting
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A dead letter has waited for over half an hour.
              runbook: docs/operations.md#deadletterswaiting

  - interval: 1m
    input_series:
      - {series: 'payonce_charging_paused', values: 1x70}
    alert_rule_test:
      - {alertname: ChargingPaused, eval_time: 9m, exp_alerts: []}
      - alertname: ChargingPaused
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Charging has been paused for half an hour.
              runbook: docs/operations.md#chargingpaused

  - interval: 1m
    input_series:
      - {series: 'payonce_audit_source_up{source="provider"}', values: 1x10 0x60}
    alert_rule_test:
      - {alertname: AuditBlind, eval_time: 9m, exp_alerts: []}
      - alertname: AuditBlind
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: ticket, source: provider}
            exp_annotations:
              summary: The audit cannot read a source, so it can find nothing new.
              runbook: docs/operations.md#auditblind

  - interval: 1m
    input_series:
      - {series: 'payonce_resend_in_progress', values: 0x10 1x70}
    alert_rule_test:
      - {alertname: ResendWaiting, eval_time: 12m, exp_alerts: []}
      - alertname: ResendWaiting
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Orders that a topic lost have waited an hour to be sent again.
              runbook: docs/operations.md#resendwaiting

  - interval: 1m
    input_series:
      - {series: 'payonce_order_results_kept', values: 0x10 1x70}
    alert_rule_test:
      - {alertname: ResultsKept, eval_time: 12m, exp_alerts: []}
      - alertname: ResultsKept
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Results cannot be decoded, so their orders stay pending.
              runbook: docs/operations.md#resultskept

  - interval: 1m
    input_series:
      - {series: 'payonce_audit_unjudged_orders', values: 0x10 1x70}
    alert_rule_test:
      - {alertname: AuditCannotJudge, eval_time: 12m, exp_alerts: []}
      - alertname: AuditCannotJudge
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Records could not be read, so the audit cannot tell what became of some orders.
              runbook: docs/operations.md#auditcannotjudge

  - interval: 1m
    input_series:
      - {series: 'payonce_order_results_skipped_total{reason="undecodable"}', values: 0x10 1x120}
      - {series: 'payonce_order_results_skipped_total{reason="not_pending"}', values: 0+5x130}
    alert_rule_test:
      - {alertname: ResultsUndecodable, eval_time: 9m, exp_alerts: []}
      - alertname: ResultsUndecodable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A record on the results topic cannot be decoded, and may have stopped its other readers.
              runbook: docs/operations.md#resultsundecodable
      - {alertname: ResultsUndecodable, eval_time: 80m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'payonce_dead_letters_refused_total', values: 0x10 1x70}
    alert_rule_test:
      - {alertname: DeadLetterRefused, eval_time: 9m, exp_alerts: []}
      - alertname: DeadLetterRefused
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: The database refused a dead letter's row, so its order is in no list.
              runbook: docs/operations.md#deadletterrefused

  - interval: 1m
    input_series:
      - {series: 'payonce_orders_waiting_for_upgrade', values: 0x10 3x20 0x10}
    alert_rule_test:
      - {alertname: OrdersWaitForUpgrade, eval_time: 19m, exp_alerts: []}
      - alertname: OrdersWaitForUpgrade
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Orders wait until a payment process runs, and no payment or retry process is of an older release.
              runbook: docs/operations.md#orderswaitforupgrade
      - {alertname: OrdersWaitForUpgrade, eval_time: 35m, exp_alerts: []}

  # For an hour one webhook in eleven fails. Then all do.
  - interval: 1m
    input_series:
      - {series: 'payonce_webhook_attempts_total{result="delivered"}', values: 0+10x60 600x60}
      - {series: 'payonce_webhook_attempts_total{result="not_accepted"}', values: 0+1x60 70+10x60}
    alert_rule_test:
      - {alertname: WebhooksFailing, eval_time: 80m, exp_alerts: []}
      - alertname: WebhooksFailing
        eval_time: 105m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Most webhooks fail, so the shop learns of results late.
              runbook: docs/operations.md#webhooksfailing

  - interval: 1m
    input_series:
      - {series: 'payonce_webhook_dead_letters', values: 0x10 1x20 0x10}
    alert_rule_test:
      - {alertname: WebhookDeadLetters, eval_time: 12m, exp_alerts: []}
      - alertname: WebhookDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Webhooks are no longer tried, and wait for an operator.
              runbook: docs/operations.md#webhookdeadletters
      - {alertname: WebhookDeadLetters, eval_time: 35m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'payonce_refunds_unknown', values: 0x10 100x40 0x10}
    alert_rule_test:
      - {alertname: RefundsUnknown, eval_time: 35m, exp_alerts: []}
      - alertname: RefundsUnknown
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Refunds were sent, and only a person can find out whether they were made.
              runbook: docs/operations.md#refundsunknown
      - {alertname: RefundsUnknown, eval_time: 55m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'payonce_sweep_failing', values: 0x10 100x40 0x10}
    alert_rule_test:
      - {alertname: SweepStuck, eval_time: 35m, exp_alerts: []}
      - alertname: SweepStuck
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Cancels, captures or refunds have not gone through for half an hour.
              runbook: docs/operations.md#sweepstuck
      - {alertname: SweepStuck, eval_time: 55m, exp_alerts: []}
