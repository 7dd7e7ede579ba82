import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.Stores;

/**
 * Sums the captured amounts in {@code payments} per currency, exactly once, into {@code paid-totals}.
 * The newest record for a currency is its total in minor units, as text.
 */
public final class PaidTotals {
  private static final int PREFIX_BYTES = 5; // byte 0, then the schema's id

  private final String registry;
  private final Map<Integer, Schema> schemas = new ConcurrentHashMap<>();

  private PaidTotals(String registry) {
    this.registry = registry;
  }

  public static void main(String[] args) {
    if (args.length < 3 || args.length > 4) {
      System.err.println("usage: PaidTotals BROKERS REGISTRY_URL STATE_DIR [TOPIC_PREFIX]");
      System.exit(2);
    }
    String prefix = args.length == 4 ? args[3] : "";

    Properties config = new Properties();
    config.put(StreamsConfig.APPLICATION_ID_CONFIG, prefix + "paid-totals");
    config.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[0]);
    config.put(StreamsConfig.STATE_DIR_CONFIG, args[2]);
    config.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    // A static member takes its partitions back at once after a crash. Give each copy its own id.
    config.put(StreamsConfig.consumerPrefix("group.instance.id"), "only");
    // How long the transaction that a crash leaves open holds readers up.
    config.put(StreamsConfig.producerPrefix("transaction.timeout.ms"), 4000);

    KafkaStreams streams = new KafkaStreams(new PaidTotals(args[1]).topology(prefix), config);
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
    streams.start();
  }

  private Topology topology(String prefix) {
    StreamsBuilder builder = new StreamsBuilder();
    builder.stream(prefix + "payments", Consumed.with(Serdes.String(), Serdes.ByteArray()))
        .mapValues(this::decode)
        .filter((orderId, payment) -> payment.get("status").toString().equals("PAID"))
        .map((orderId, paid) -> KeyValue.pair(paid.get("currency").toString(), captured(paid)))
        .groupByKey(Grouped.with("by-currency", Serdes.String(), Serdes.Long()))
        .reduce(Math::addExact, Materialized.as(Stores.inMemoryKeyValueStore("totals")))
        .toStream()
        .mapValues(total -> Long.toString(total))
        .to(prefix + "paid-totals", Produced.with(Serdes.String(), Serdes.String()));
    return builder.build();
  }

  /** A capture can take less than the order's amount. An older writer took all, and does not say so. */
  private static long captured(GenericRecord paid) {
    long captured = paid.hasField("amount_captured") ? (Long) paid.get("amount_captured") : 0;
    return captured > 0 ? captured : (Long) paid.get("amount");
  }

  /** Throws rather than skips: a total that leaves a payment out is worse than none. */
  private GenericRecord decode(byte[] value) {
    if (value == null || value.length < PREFIX_BYTES || value[0] != 0) {
      throw new IllegalArgumentException("a payment is not in the Confluent wire format");
    }
    Schema schema = schemas.computeIfAbsent(ByteBuffer.wrap(value).getInt(1), this::fetchSchema);
    var decoder = DecoderFactory.get().binaryDecoder(value, PREFIX_BYTES, value.length - PREFIX_BYTES, null);
    try {
      return new GenericDatumReader<GenericRecord>(schema).read(null, decoder);
    } catch (IOException e) {
      throw new UncheckedIOException("a payment does not match its schema", e);
    }
  }

  private Schema fetchSchema(int id) {
    try (var text = URI.create(registry + "/schemas/ids/" + id + "/schema").toURL().openStream()) {
      return new Schema.Parser().parse(text);
    } catch (IOException e) {
      throw new UncheckedIOException("cannot fetch schema " + id + " from the registry", e);
    }
  }
}
