package com.example.payonce.peer;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.Arrays;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.stereotype.Component;
import tools.jackson.databind.json.JsonMapper;

/** The pipeline's events: Avro in the Confluent wire format, under each topic's latest schema. */
@Component
class Events {
    private record Subject(byte[] prefix, Schema schema) {}

    private static final int PREFIX_BYTES = 5;

    private final Subject orders;
    private final Subject results;
    private final GenericDatumReader<GenericRecord> reader;
    private final GenericDatumWriter<GenericRecord> writer;

    Events(@Value("${peer.registry}/subjects/${peer.prefix}") String subjects, JsonMapper json) throws IOException {
        orders = latest(subjects + "orders-value", json);
        results = latest(subjects + "payments-value", json);
        reader = new GenericDatumReader<>(orders.schema());
        writer = new GenericDatumWriter<>(results.schema());
    }

    private static Subject latest(String subject, JsonMapper json) throws IOException {
        try (InputStream answer = URI.create(subject + "/versions/latest").toURL().openStream()) {
            var version = json.readTree(answer);
            byte[] prefix = ByteBuffer.allocate(PREFIX_BYTES).put((byte) 0).putInt(version.get("id").asInt()).array();
            return new Subject(prefix, new Schema.Parser().parse(version.get("schema").asString()));
        }
    }

    Order readOrder(byte[] value) throws IOException {
        if (!Arrays.equals(value, 0, PREFIX_BYTES, orders.prefix(), 0, PREFIX_BYTES)) {
            throw new IOException("the order has an unknown schema");
        }
        GenericRecord event = reader.read(null, DecoderFactory.get().binaryDecoder(value, PREFIX_BYTES, value.length - PREFIX_BYTES, null));
        return new Order(event.get("order_id").toString(), event.get("customer_id").toString(), (Long) event.get("amount"),
                event.get("currency").toString(), event.get("payment_method").toString());
    }

    byte[] writePaid(Order order, String intentId) throws IOException {
        GenericRecord event = new GenericData.Record(results.schema());
        for (Schema.Field field : results.schema().getFields()) {
            if (field.hasDefaultValue()) {
                event.put(field.pos(), GenericData.get().getDefaultValue(field));
            }
        }
        event.put("order_id", order.id());
        event.put("status", new GenericData.EnumSymbol(results.schema().getField("status").schema(), "PAID"));
        event.put("amount", order.amount());
        event.put("currency", order.currency());
        event.put("provider_ref", intentId);
        event.put("completed_at", System.currentTimeMillis());

        var value = new ByteArrayOutputStream(128);
        value.write(results.prefix());
        writer.write(event, EncoderFactory.get().directBinaryEncoder(value, null));
        return value.toByteArray();
    }
}
