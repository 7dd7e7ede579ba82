"""Write an order to Kafka with confluent-kafka's Avro serializer, and print its result as JSON."""

import argparse
import json
import sys
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

PATIENCE_SECONDS = 60


def send(
    brokers: str, registry: SchemaRegistryClient, topic: str, schema: str, order: dict[str, Any]
) -> None:
    """Register the schema if it is new, which the registry allows only if it is compatible."""
    value = AvroSerializer(registry, schema)(order, SerializationContext(topic, MessageField.VALUE))
    producer = Producer(
        {
            "bootstrap.servers": brokers,
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # as Java and the order service place a key
        }
    )
    reports: list[KafkaError | None] = []
    producer.produce(topic, value, order["order_id"], on_delivery=lambda error, _: reports.append(error))
    producer.flush(PATIENCE_SECONDS)
    if reports != [None]:
        sys.exit(f"Kafka did not confirm the order: {reports or 'no answer'}")


def await_result(brokers: str, registry: SchemaRegistryClient, topic: str, order_id: str) -> object:
    decode = AvroDeserializer(registry)
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": f"{topic}-{uuid.uuid4()}",
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    try:
        consumer.subscribe([topic])
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            record = consumer.poll(1)
            if record is None:
                continue
            if record.error():
                raise KafkaException(record.error())
            if record.key() == order_id.encode():
                return decode(record.value(), SerializationContext(topic, MessageField.VALUE))
    finally:
        consumer.close()
    sys.exit(f"order {order_id} has no result after {PATIENCE_SECONDS} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", required=True)
    parser.add_argument("--registry", required=True)
    parser.add_argument("--topic-prefix", default="")
    parser.add_argument("--schema", type=Path, required=True, help="a version of order_created.avsc")
    parser.add_argument("order", type=json.loads, help="the order's fields as JSON, without created_at")
    args = parser.parse_args()

    registry = SchemaRegistryClient({"url": args.registry})
    order = {"created_at": datetime.now(UTC), **args.order}
    send(args.brokers, registry, args.topic_prefix + "orders", args.schema.read_text("utf-8"), order)
    result = await_result(args.brokers, registry, args.topic_prefix + "payments", order["order_id"])
    print(json.dumps(result, default=datetime.isoformat))


if __name__ == "__main__":
    main()
