package com.example.payonce.peer;

import java.io.IOException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Component;

/** The safe charge of both Java peers. */
@Component
class Charger {
    private record Payment(String intentId, String status) {}

    private final JdbcTemplate db;
    private final Provider provider;

    Charger(JdbcTemplate db, Provider provider) {
        this.db = db;
        this.provider = provider;
    }

    /** Stores the intent before it is confirmed, so that a redelivery confirms the same one. */
    String charge(Order order) throws IOException {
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
