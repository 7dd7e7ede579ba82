# The rights are those in docs/guides/managed-kafka.md. Strimzi makes a Secret with the user's name.
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: payonce-kafka
  labels:
    strimzi.io/cluster: kafka
spec:
  authentication:
    type: scram-sha-512
  authorization:
    type: simple
    acls:
      - resource: {type: topic, name: shop., patternType: prefix}
        operations: [Read, Write, Describe, Create, DescribeConfigs]
      - resource: {type: group, name: shop., patternType: prefix}
        operations: [Read]
      - resource: {type: transactionalId, name: shop., patternType: prefix}
        operations: [Write, Describe]
      # For `payonce webhooks replay` and `discard`.
      - resource: {type: topic, name: shop.webhook-dlq, patternType: literal}
        operations: [Delete]
      # For `payonce doctor`, which otherwise reports the brokers' settings as unknown.
      - resource: {type: cluster}
        operations: [DescribeConfigs]
      - resource: {type: topic, name: __consumer_offsets, patternType: literal}
        operations: [Describe, DescribeConfigs]
      - resource: {type: topic, name: __transaction_state, patternType: literal}
        operations: [Describe, DescribeConfigs]
      # These two let the services repair more of the transactions that Kafka 4.3 and 4.4 leave open.
      # They reach beyond the prefix, and Alter also lets the user change rights, so they are off.
      # - resource: {type: topic, name: __consumer_offsets, patternType: literal}
      #   operations: [Read]
      # - resource: {type: cluster}
      #   operations: [Alter]
