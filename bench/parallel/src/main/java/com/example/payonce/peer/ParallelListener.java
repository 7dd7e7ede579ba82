package com.example.payonce.peer;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.CommitMode;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.CommandLineRunner;
import org.springframework.stereotype.Component;

/** Charges orders on a pool of threads, which one consumer feeds from every partition. */
@Component
class ParallelListener implements CommandLineRunner {
    private final Charger charger;
    private final Events events;

    @Value("${peer.broker}")
    private String broker;
    @Value("${peer.prefix}")
    private String prefix;
    @Value("${peer.concurrency}")
    private int concurrency;

    ParallelListener(Charger charger, Events events) {
        this.charger = charger;
        this.events = events;
    }

    @Override
    public void run(String... args) {
        var options = ParallelConsumerOptions.<String, byte[]>builder()
                .consumer(consumer())
                .producer(producer())
                // Records with one key keep their order, as they do in payonce.
                .ordering(ProcessingOrder.KEY)
                .maxConcurrency(concurrency)
                // The fastest mode. The transactional one stops all producing during each commit.
                .commitMode(CommitMode.PERIODIC_CONSUMER_ASYNCHRONOUS)
                // By default the buffer starts small and grows in steps, which would outlast the warm-up.
                .messageBufferSize(8 * concurrency)
                .build();
        var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
        processor.subscribe(List.of(prefix + "orders"));
        // An order counts as done only once the broker has acknowledged its result. One that throws is tried again.
        processor.pollAndProduce(polled -> charge(polled.value()));
    }

    private ProducerRecord<String, byte[]> charge(byte[] value) {
        try {
            Order order = events.readOrder(value);
            return new ProducerRecord<>(prefix + "payments", order.id(), events.writePaid(order, charger.charge(order)));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private KafkaConsumer<String, byte[]> consumer() {
        return new KafkaConsumer<>(Map.of(
                "bootstrap.servers", broker,
                "group.id", prefix + "payment",
                "auto.offset.reset", "earliest",
                "isolation.level", "read_committed",
                // The library commits by itself, and refuses a consumer that does too.
                "enable.auto.commit", false,
                "enable.metrics.push", false), new StringDeserializer(), new ByteArrayDeserializer());
    }

    private KafkaProducer<String, byte[]> producer() {
        return new KafkaProducer<>(Map.of(
                "bootstrap.servers", broker,
                "acks", "all",
                // A waiting thread holds up no partition, so results can wait to share a request.
                "linger.ms", 10,
                "enable.metrics.push", false), new StringSerializer(), new ByteArraySerializer());
    }
}
