# Each alert has a section in docs/operations.md, and a test in alerts_test.yml.
groups:
  - name: payonce
    rules:
      - alert: StateLost
        expr: max by (cause) (payonce_state_lost) > 0
        labels: {severity: page}
        annotations:
          summary: 'The pipeline stands still ({{ $labels.cause }}). Run `payonce recover`.'
          runbook: docs/operations.md#statelost

      - alert: AuditHasFindings
        expr: max by (kind) (payonce_audit_findings) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The audit names orders that are lost, duplicated or wrongly charged.
          runbook: docs/operations.md#audithasfindings

      # A counter can already be 1 at its first scrape, where increase() sees nothing.
      - alert: OffsetsLost
        expr: >-
          sum(increase(payonce_consumer_offset_resets_total[1h])) > 0
          or sum(increase(payonce_dead_letter_offset_gaps_total[1h])) > 0
          or sum(increase(payonce_orders_resent_total[1h])) > 0
          or sum(payonce_consumer_offset_resets_total unless payonce_consumer_offset_resets_total offset 1h) > 0
          or sum(payonce_dead_letter_offset_gaps_total unless payonce_dead_letter_offset_gaps_total offset 1h) > 0
        labels: {severity: page}
        annotations:
          summary: A topic no longer held a consumer's position. Records may be lost.
          runbook: docs/operations.md#offsetslost

      # A stopped container leaves DNS, so its series ends rather than reading 0.
      - alert: ServiceDown
        expr: >-
          max by (service) (up{job="payonce"}) == 0
          or (max by (service) (max_over_time(up{job="payonce"}[1d])) unless max by (service) (up{job="payonce"}))
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No instance of a service answers.
          runbook: docs/operations.md#servicedown

      - alert: OrdersRefused
        expr: sum(rate(payonce_orders_refused_total{reason=~"busy|backlog|unavailable|error"}[5m])) > 0.1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The order API turns valid orders away.
          runbook: docs/operations.md#ordersrefused

      - alert: OutboxStuck
        expr: max by (outbox) (payonce_outbox_oldest_age_seconds) > 60 or max by (outbox) (payonce_outbox_refused_events) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Events wait in an outbox and do not reach Kafka.
          runbook: docs/operations.md#outboxstuck

      - alert: TransactionHanging
        expr: max(payonce_kafka_transaction_hanging) == 1
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Kafka has left a transaction open that the services cannot repair, and readers are held up.
          runbook: docs/operations.md#transactionhanging

      - alert: BreakerOpen
        expr: max(payonce_breaker_open) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Payments wait because the provider fails for everyone.
          runbook: docs/operations.md#breakeropen

      # The retry topics lag by design.
      - alert: ConsumerLagging
        expr: sum by (group) (payonce_consumer_lag{group!~".*retry.*"}) > 10000
        for: 10m
        labels: {severity: page}
        annotations:
          summary: A consumer group is far behind.
          runbook: docs/operations.md#consumerlagging

      - alert: CommitsFailing
        expr: >-
          sum by (group) (rate(payonce_consumer_commits_total{result!="committed"}[5m]))
          > 0.1 * sum by (group) (rate(payonce_consumer_commits_total[5m]))
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: More than a tenth of a group's commits abort or end unknown.
          runbook: docs/operations.md#commitsfailing

      - alert: DeadLettersWaiting
        expr: max(payonce_dead_letter_oldest_age_seconds) > 1800
        labels: {severity: ticket}
        annotations:
          summary: A dead letter has waited for over half an hour.
          runbook: docs/operations.md#deadletterswaiting

      - alert: RefundsUnknown
        expr: max(payonce_refunds_unknown) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Refunds were sent, and only a person can find out whether they were made.
          runbook: docs/operations.md#refundsunknown

      - alert: SweepStuck
        expr: max(payonce_sweep_failing) > 0 or max(payonce_refund_unsent_oldest_seconds) > 60
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Cancels, captures or refunds have not gone through for half an hour.
          runbook: docs/operations.md#sweepstuck

      - alert: ChargingPaused
        expr: max(payonce_charging_paused) == 1
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Charging has been paused for half an hour.
          runbook: docs/operations.md#chargingpaused

      - alert: AuditBlind
        expr: max by (source) (payonce_audit_source_behind_seconds) > 600 or min by (source) (payonce_audit_source_up) == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The audit cannot read a source, so it can find nothing new.
          runbook: docs/operations.md#auditblind

      - alert: ResendWaiting
        expr: max(payonce_resend_in_progress) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: Orders that a topic lost have waited an hour to be sent again.
          runbook: docs/operations.md#resendwaiting

      - alert: ResultsKept
        expr: max(payonce_order_results_kept) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Results cannot be decoded, so their orders stay pending.
          runbook: docs/operations.md#resultskept

      - alert: ResultsUndecodable
        expr: >-
          sum(increase(payonce_order_results_skipped_total{reason="undecodable"}[1h])) > 0
          or sum(payonce_order_results_skipped_total{reason="undecodable"}
          unless payonce_order_results_skipped_total{reason="undecodable"} offset 1h) > 0
          or sum(increase(payonce_order_events_skipped_total[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: A record on the results topic cannot be decoded, and may have stopped its other readers.
          runbook: docs/operations.md#resultsundecodable

      # Such a letter stays out of view until a restart, which also resets the counter.
      - alert: DeadLetterRefused
        expr: sum(payonce_dead_letters_refused_total) > 0
        labels: {severity: page}
        annotations:
          summary: The database refused a dead letter's row, so its order is in no list.
          runbook: docs/operations.md#deadletterrefused

      - alert: AuditCannotJudge
        expr: max(payonce_audit_unjudged_orders) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Records could not be read, so the audit cannot tell what became of some orders.
          runbook: docs/operations.md#auditcannotjudge

      - alert: OrdersWaitForUpgrade
        expr: max(payonce_orders_waiting_for_upgrade) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Orders wait until a payment process runs, and no payment or retry process is of an older release.
          runbook: docs/operations.md#orderswaitforupgrade

      - alert: WebhooksFailing
        expr: >-
          sum(rate(payonce_webhook_attempts_total{result!="delivered"}[15m]))
          > sum(rate(payonce_webhook_attempts_total{result="delivered"}[15m]))
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Most webhooks fail, so the shop learns of results late.
          runbook: docs/operations.md#webhooksfailing

      - alert: WebhookDeadLetters
        expr: max(payonce_webhook_dead_letters) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Webhooks are no longer tried, and wait for an operator.
          runbook: docs/operations.md#webhookdeadletters
