apiVersion: v2
name: payonce
description: The payment pipeline, on your own Kafka, Schema Registry and PostgreSQL. See docs/kubernetes.md.
version: 0.1.0
kubeVersion: ">=1.30.0-0" # for the preStop sleep, since the image has no shell
