package com.example.payonce.peer;

import java.io.IOException;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.annotation.BackOff;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.stereotype.Component;

/** Charges orders, with one consumer thread for each partition. */
@Component
public class PaymentListener {
    private record Payment(String intentId, String status) {}

    private final JdbcTemplate db;
    private final KafkaTemplate<String, byte[]> kafka;
    private final Provider provider;
    private final Events events;
    private final String resultsTopic;

    PaymentListener(JdbcTemplate db, KafkaTemplate<String, byte[]> kafka, Provider provider, Events events,
            @Value("${peer.prefix}payments") String resultsTopic) {
        this.db = db;
        this.kafka = kafka;
        this.provider = provider;
        this.events = events;
        this.resultsTopic = resultsTopic;
    }

    // The retry topics get one thread each: by default they would get as many as the listener, all idle.
    @RetryableTopic(attempts = "3", backOff = @BackOff(delay = 10_000, multiplier = 6, maxDelay = 60_000), concurrency = "1")
    @KafkaListener(topics = "${peer.prefix}orders", groupId = "${peer.prefix}payment", concurrency = "${peer.consumers}")
    public void onOrder(byte[] value) throws IOException {
        Order order = events.readOrder(value);
        String intentId = charge(order);
        kafka.send(resultsTopic, order.id(), events.writePaid(order, intentId)).join();
    }

    /** Stores the intent before it is confirmed, so that a redelivery confirms the same one. */
    private String charge(Order order) throws IOException {
        String created = provider.create(order);
        Payment payment = db.queryForObject("""
                INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, intent_id, received_at)
                VALUES (?, ?, ?, ?, ?, ?, now())
                ON CONFLICT (order_id) DO UPDATE SET status = payments.status
                RETURNING intent_id, status""",
                (row, number) -> new Payment(row.getString(1), row.getString(2)),
                order.id(), order.customerId(), order.amount(), order.currency(), order.paymentMethod(), created);
        if (!payment.status().equals("paid")) {
            provider.confirm(payment.intentId(), order);
            db.update("UPDATE payments SET status = 'paid', settled_at = now() WHERE order_id = ?", order.id());
        }
        return payment.intentId();
    }
}
