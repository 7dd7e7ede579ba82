package com.example.payonce.peer;

import java.io.IOException;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.kafka.annotation.BackOff;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.stereotype.Component;

/** Charges orders, with one consumer thread for each partition. */
@Component
public class PaymentListener {
    private final KafkaTemplate<String, byte[]> kafka;
    private final Charger charger;
    private final Events events;
    private final String resultsTopic;

    PaymentListener(KafkaTemplate<String, byte[]> kafka, Charger charger, Events events,
            @Value("${peer.prefix}payments") String resultsTopic) {
        this.kafka = kafka;
        this.charger = charger;
        this.events = events;
        this.resultsTopic = resultsTopic;
    }

    // The retry topics get one thread each: by default they would get as many as the listener, all idle.
    @RetryableTopic(attempts = "3", backOff = @BackOff(delay = 10_000, multiplier = 6, maxDelay = 60_000), concurrency = "1")
    @KafkaListener(topics = "${peer.prefix}orders", groupId = "${peer.prefix}payment", concurrency = "${peer.consumers}")
    public void onOrder(byte[] value) throws IOException {
        Order order = events.readOrder(value);
        String intentId = charger.charge(order);
        kafka.send(resultsTopic, order.id(), events.writePaid(order, intentId)).join();
    }
}
