# For a Strimzi cluster named `kafka` in the release's namespace, and the user in resources/kafka-user.yaml.
settings:
  brokers: kafka-kafka-bootstrap:9093
  kafka-sasl: SCRAM-SHA-512
  kafka-username: payonce-kafka
  topic-prefix: shop. # the user's rights cover only this prefix

secrets:
  kafka-ca: {name: kafka-cluster-ca-cert, key: ca.crt}
  kafka-password: {name: payonce-kafka, key: password}
  # For a user of the type tls, take these in place of the password, kafka-sasl and kafka-username:
  # kafka-cert: {name: payonce-kafka, key: user.crt}
  # kafka-key: {name: payonce-kafka, key: user.key}
