package com.example.payonce.peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.URLEncoder;
import java.util.Locale;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.stereotype.Component;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.json.JsonMapper;

/**
 * The two calls of a payment. They run on the listener's own thread, over connections that
 * -Dhttp.maxConnections keeps alive. The order's id makes each safe to repeat.
 */
@Component
class Provider {
    record Intent(String id, String status) {}

    private static final int TIMEOUT_MILLIS = 5000;

    private final String base;
    private final ObjectReader intents;

    Provider(@Value("${peer.provider}") String url, JsonMapper json) {
        base = url + "/v1/payment_intents";
        intents = json.readerFor(Intent.class);
    }

    String create(Order order) throws IOException {
        return post("", "create-" + order.id(), "amount=" + order.amount()
                + "&currency=" + escape(order.currency().toLowerCase(Locale.ROOT))
                + "&payment_method=" + escape(order.paymentMethod())
                + "&payment_method_types[0]=card&metadata[order_id]=" + escape(order.id())).id();
    }

    void confirm(String intentId, Order order) throws IOException {
        Intent intent = post("/" + escape(intentId) + "/confirm", "confirm-" + order.id(),
                "off_session=true&payment_method=" + escape(order.paymentMethod()));
        if (!intent.status().equals("succeeded")) {
            throw new IOException("intent " + intentId + " is " + intent.status());
        }
    }

    private Intent post(String path, String key, String form) throws IOException {
        var call = (HttpURLConnection) URI.create(base + path).toURL().openConnection();
        call.setConnectTimeout(TIMEOUT_MILLIS);
        call.setReadTimeout(TIMEOUT_MILLIS);
        call.setDoOutput(true);
        call.setRequestProperty("Authorization", "Bearer sk_test_peer");
        call.setRequestProperty("Content-Type", "application/x-www-form-urlencoded");
        call.setRequestProperty("Idempotency-Key", key);
        try (OutputStream request = call.getOutputStream()) {
            request.write(form.getBytes(UTF_8));
        }
        try (InputStream answer = call.getInputStream()) {
            return intents.readValue(answer.readAllBytes());
        }
    }

    private static String escape(String text) {
        return URLEncoder.encode(text, UTF_8);
    }
}
