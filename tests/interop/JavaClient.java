import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.time.Instant;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.*;
import org.apache.kafka.common.serialization.*;

/** Kafka's Java client, at its default settings unless a scenario names others. Takes the broker's Kafka and HTTP addresses. */
public class JavaClient {
    static final Duration POLL = Duration.ofMillis(100);
    static String kafka;
    static String http;
    static Admin admin;
    static int failures;

    public static void main(String[] addresses) {
        kafka = addresses[0];
        http = addresses[1];
        admin = Admin.create(settings());
        run("every codec and acks setting is read back in order", JavaClient::codecs);
        run("headers, timestamps and nulls come back as sent", JavaClient::fidelity);
        run("a record that is too large fails at once", JavaClient::tooLarge);
        run("transactions are refused at once", JavaClient::transactions);
        run("HTTP and Kafka share one log", JavaClient::oneLog);
        run("a consumer seeks by offset and by time", JavaClient::seeks);
        run("a subscription's group resumes from its commit", JavaClient::resumes);
        run("members rebalance eagerly", () -> rebalances("eager", RangeAssignor.class));
        run("members rebalance cooperatively", () -> rebalances("cooperative", CooperativeStickyAssignor.class));
        run("a static member returns without a rebalance", JavaClient::staticMember);
        run("the admin client manages topics", JavaClient::topics);
        run("the admin client manages groups", JavaClient::groups);
        run("a share group keeps each key's order", JavaClient::shareOrder);
        run("a share consumer accepts, releases and rejects", JavaClient::shareOutcomes);
        run("a share consumer renews its lease", JavaClient::shareRenewal);
        System.exit(failures == 0 ? 0 : 1);
    }

    static void codecs() throws Exception {
        var partition = create("codecs", 1);
        var sent = new ArrayList<String>();
        for (var codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            for (var acks : List.of("all", "1", "0")) {
                try (var producer = producer("compression.type", codec, "acks", acks)) {
                    var answers = new ArrayList<Future<RecordMetadata>>();
                    for (int i = 0; i < 200; i++) {
                        sent.add(codec + acks + i + "x".repeat(500));
                        answers.add(producer.send(new ProducerRecord<>("codecs", sent.get(sent.size() - 1))));
                    }
                    equal(acks.equals("0") ? -1L : sent.size() - 1L, answers.get(199).get().offset());
                }
                until("the records to be stored", () -> end(partition) == sent.size());
            }
        }
        try (var consumer = consumer()) {
            consumer.assign(List.of(partition));
            equal(sent, values(take(consumer, sent.size())));
        }
    }

    static void fidelity() throws Exception {
        create("fidelity", 2);
        var sent = List.<ProducerRecord<String, String>>of(
                new ProducerRecord<>("fidelity", 1, 1000L, "key", "value"),
                new ProducerRecord<>("fidelity", 1, 500L, "", ""),
                new ProducerRecord<>("fidelity", 1, 2000L, null, (String) null),
                new ProducerRecord<>("fidelity", 1, 3000L, "\0\n", (String) null));
        sent.get(0).headers().add("twice", new byte[] {-1, 0}).add("Null", null).add("twice", new byte[0]);
        try (var producer = producer()) {
            for (var record : sent) producer.send(record).get();
        }
        try (var consumer = consumer()) {
            consumer.assign(List.of(new TopicPartition("fidelity", 1)));
            equal(sent, take(consumer, sent.size()).stream()
                    .map(r -> new ProducerRecord<>(r.topic(), r.partition(), r.timestamp(), r.key(), r.value(), r.headers()))
                    .toList());
        }
    }

    static void tooLarge() throws Exception {
        create("large", 1);
        try (var producer = producer("max.request.size", "4000000")) {
            fails(RecordTooLargeException.class, producer.send(new ProducerRecord<>("large", "x".repeat(2_000_000))));
            equal(0L, producer.send(new ProducerRecord<>("large", "small")).get().offset());
        }
    }

    static void transactions() throws Exception {
        try (var producer = producer("transactional.id", "refused")) {
            producer.initTransactions();
            throw new AssertionError("transactions began");
        } catch (KafkaException refusal) {
            var messages = Stream.<Throwable>iterate(refusal, Objects::nonNull, Throwable::getCause).toList().toString();
            check(!(refusal instanceof RetriableException) && messages.toLowerCase().contains("transaction"), messages);
        }
    }

    static void oneLog() throws Exception {
        call(request("/v1/topics/events/messages")
                .headers("content-type", "text/plain", "ce-type", "from.http", "ce-partitionkey", "a")
                .POST(HttpRequest.BodyPublishers.ofString("one")));
        try (var producer = producer(); var consumer = consumer()) {
            var record = new ProducerRecord<>("events", "b", "two");
            record.headers().add("ce_type", "from.kafka".getBytes(UTF_8));
            producer.send(record).get();
            consumer.assign(List.of(new TopicPartition("events", 0)));
            equal(List.of("a one from.http", "b two from.kafka"), take(consumer, 2).stream()
                    .map(r -> r.key() + " " + r.value() + " " + new String(r.headers().lastHeader("ce_type").value(), UTF_8))
                    .toList());
        }
        var read = call(request("/v1/topics/events/messages?key=b"));
        check(read.contains("\"type\":\"from.kafka\""), read);
    }

    static void seeks() throws Exception {
        var partition = create("seeks", 1);
        long start = System.currentTimeMillis();
        try (var producer = producer()) {
            for (int i = 0; i < 10; i++) producer.send(new ProducerRecord<>("seeks", 0, start + i * 1000, null, "" + i));
        }
        try (var consumer = consumer()) {
            consumer.assign(List.of(partition));
            equal(Map.of(partition, 0L), consumer.beginningOffsets(List.of(partition)));
            equal(Map.of(partition, 10L), consumer.endOffsets(List.of(partition)));
            consumer.seek(partition, 7);
            equal(List.of("7", "8", "9"), values(take(consumer, 3)));
            var found = consumer.offsetsForTimes(Map.of(partition, start + 3500)).get(partition);
            equal(List.of(4L, start + 4000), List.of(found.offset(), found.timestamp()));
            equal(null, consumer.offsetsForTimes(Map.of(partition, start + 60_000)).get(partition));
            consumer.seek(partition, 1000);
            equal("0", take(consumer, 10).get(0).value());
        }
    }

    static void resumes() throws Exception {
        send("orders", 300);
        var seen = new ArrayList<ConsumerRecord<String, String>>();
        for (int count : List.of(100, 200)) {
            try (var consumer = consumer("group.id", "analytics", "max.poll.records", "1")) {
                consumer.subscribe(List.of("orders"));
                seen.addAll(take(consumer, count));
                consumer.commitSync();
            }
        }
        inKeyOrder(300, seen);
    }

    static void rebalances(String name, Class<?> assignor) throws Exception {
        create(name, 4);
        String[] settings = {"group.id", name, "partition.assignment.strategy", assignor.getName()};
        var seen = new ArrayList<ConsumerRecord<String, String>>();
        try (var first = consumer(settings)) {
            first.subscribe(List.of(name));
            until("one member to have all", () -> poll(first, seen) == 4);
            try (var second = consumer(settings)) {
                second.subscribe(List.of(name));
                until("each member to have half", () -> poll(first, seen) == 2 & poll(second, seen) == 2);
                send(name, 200);
                until("the records", () -> poll(first, seen) + poll(second, seen) == 4 && seen.size() >= 200);
            }
            until("the remaining member to have all", () -> poll(first, seen) == 4);
            for (var partition : first.assignment()) equal(end(partition), first.position(partition));
        }
        inKeyOrder(200, seen);
    }

    static void staticMember() throws Exception {
        create("static", 2);
        var seen = new ArrayList<ConsumerRecord<String, String>>();
        try (var stays = consumer("group.id", "static", "group.instance.id", "stays")) {
            stays.subscribe(List.of("static"));
            var generations = new HashSet<Integer>();
            for (int life = 0; life < 2; life++) {
                try (var returns = consumer("group.id", "static", "group.instance.id", "returns")) {
                    returns.subscribe(List.of("static"));
                    until("a partition each", () -> poll(stays, seen) == 1 & poll(returns, seen) == 1);
                    generations.add(returns.groupMetadata().generationId());
                }
            }
            equal(Set.of(stays.groupMetadata().generationId()), generations);
        }
    }

    static void topics() throws Exception {
        equal(1, admin.describeCluster().nodes().get().size());
        var name = "Managed_topic.v1";
        var topic = new NewTopic(name, 2, (short) 1).configs(Map.of("cleanup.policy", "compact"));
        admin.createTopics(List.of(topic), new CreateTopicsOptions().validateOnly(true)).all().get();
        check(!admin.listTopics().names().get().contains(name), "validating created the topic");
        admin.createTopics(List.of(topic)).all().get();
        fails(TopicExistsException.class, admin.createTopics(List.of(topic)).all());
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, name);
        equal("compact", admin.describeConfigs(List.of(resource)).all().get().get(resource).get("cleanup.policy").value());
        admin.deleteTopics(List.of(name)).all().get();
        fails(UnknownTopicOrPartitionException.class, admin.describeTopics(List.of(name)).allTopicNames());

        create("grown", 2);
        admin.createPartitions(Map.of("grown", NewPartitions.increaseTo(5))).all().get();
        equal(5, admin.describeTopics(List.of("grown")).allTopicNames().get().get("grown").partitions().size());
        fails(InvalidPartitionsException.class, admin.createPartitions(Map.of("grown", NewPartitions.increaseTo(3))).all());
        // A resource declares this one.
        fails(ApiException.class, admin.deleteTopics(List.of("orders")).all());
    }

    static void groups() throws Exception {
        var partition = create("grouped", 1);
        send("grouped", 10);
        try (var consumer = consumer("group.id", "managed")) {
            consumer.subscribe(List.of("grouped"));
            take(consumer, 10);
            var group = admin.describeConsumerGroups(List.of("managed")).all().get().get("managed");
            equal(GroupState.STABLE, group.groupState());
            equal(List.of(Set.of(partition)), group.members().stream().map(m -> m.assignment().topicPartitions()).toList());
            check(groupIds().contains("managed"), "the group is not listed");
            fails(GroupNotEmptyException.class, admin.deleteConsumerGroups(List.of("managed")).all());
        }
        equal(10L, admin.listConsumerGroupOffsets("managed").partitionsToOffsetAndMetadata().get().get(partition).offset());
        admin.alterConsumerGroupOffsets("managed", Map.of(partition, new OffsetAndMetadata(4, "note"))).all().get();
        var moved = admin.listConsumerGroupOffsets("managed").partitionsToOffsetAndMetadata().get().get(partition);
        equal(List.of(4L, "note"), List.of(moved.offset(), moved.metadata()));
        admin.deleteConsumerGroups(List.of("managed")).all().get();
        check(!groupIds().contains("managed"), "the deleted group is listed");
    }

    static void shareOrder() throws Exception {
        send("shipments", 200);
        var seen = new ArrayList<ConsumerRecord<String, String>>();
        try (var first = shareConsumer("shipments", "group.id", "shipping");
                var second = shareConsumer("shipments", "group.id", "shipping")) {
            until("the records", () -> {
                first.poll(POLL).forEach(seen::add);
                second.poll(POLL).forEach(seen::add);
                return seen.size() >= 200;
            });
        }
        inKeyOrder(200, seen);
    }

    static void shareOutcomes() throws Exception {
        try (var producer = producer()) {
            for (var outcome : List.of("ACCEPT", "RELEASE", "REJECT")) producer.send(new ProducerRecord<>("charges", outcome));
        }
        var seen = new ArrayList<String>();
        try (var consumer = shareConsumer("charges", "group.id", "payments", "share.acknowledgement.mode", "explicit")) {
            until("four deliveries", () -> {
                for (var record : consumer.poll(POLL)) {
                    int count = record.deliveryCount().orElseThrow();
                    seen.add(record.value() + " " + count);
                    consumer.acknowledge(record, count == 1 ? AcknowledgeType.valueOf(record.value()) : AcknowledgeType.ACCEPT);
                }
                commit(consumer);
                return seen.size() >= 4;
            });
        }
        equal(List.of("ACCEPT 1", "REJECT 1", "RELEASE 1", "RELEASE 2"), seen.stream().sorted().toList());
        var status = call(request("/v1/subscriptions/payments"));
        check(status.contains("\"backlog\":0") && status.contains("\"deadLetters\":1"), status);
    }

    static void shareRenewal() throws Exception {
        send("videos", 1);
        try (var consumer = shareConsumer("videos", "group.id", "encoding", "share.acknowledgement.mode", "explicit")) {
            var deliveries = new ArrayList<Instant>();
            // The client hands a renewed record out again. Seven seconds are over twice the ackDeadline.
            until("the work to end", () -> {
                for (var record : consumer.poll(POLL)) {
                    equal(Optional.of((short) 1), record.deliveryCount());
                    deliveries.add(Instant.now());
                    boolean done = deliveries.get(0).plusSeconds(7).isBefore(Instant.now());
                    Thread.sleep(500);
                    consumer.acknowledge(record, done ? AcknowledgeType.ACCEPT : AcknowledgeType.RENEW);
                    commit(consumer);
                    return done;
                }
                return false;
            });
        }
        var status = call(request("/v1/subscriptions/encoding"));
        check(status.contains("\"backlog\":0"), status);
    }

    interface Scenario {
        void run() throws Exception;
    }

    static void run(String name, Scenario scenario) {
        try {
            scenario.run();
            System.out.println("scenario passed: " + name);
        } catch (Exception | AssertionError failure) {
            failures++;
            System.out.printf("scenario FAILED: %s: %.500s%n", name, failure);
            failure.printStackTrace();
        }
    }

    static Map<String, Object> settings(String... pairs) {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", kafka));
        for (int i = 0; i < pairs.length; i += 2) settings.put(pairs[i], pairs[i + 1]);
        return settings;
    }

    static Producer<String, String> producer(String... pairs) {
        return new KafkaProducer<>(settings(pairs), new StringSerializer(), new StringSerializer());
    }

    static Consumer<String, String> consumer(String... pairs) {
        var settings = settings(pairs);
        settings.put("auto.offset.reset", "earliest");
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    static ShareConsumer<String, String> shareConsumer(String topic, String... pairs) {
        var consumer = new KafkaShareConsumer<>(settings(pairs), new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    /** Returns the new topic's first partition. */
    static TopicPartition create(String topic, int partitions) throws Exception {
        admin.createTopics(List.of(new NewTopic(topic, Optional.of(partitions), Optional.empty()))).all().get();
        return new TopicPartition(topic, 0);
    }

    static long end(TopicPartition partition) throws Exception {
        return admin.listOffsets(Map.of(partition, OffsetSpec.latest())).partitionResult(partition).get().offset();
    }

    static List<String> groupIds() throws Exception {
        return admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
    }

    /** Sends the numbers below {@code count}, spread over twenty keys. */
    static void send(String topic, int count) throws Exception {
        try (var producer = producer()) {
            var answers = IntStream.range(0, count).mapToObj(i -> producer.send(new ProducerRecord<>(topic, key(i), "" + i)));
            for (var answer : answers.toList()) answer.get();
        }
    }

    static String key(int number) {
        return "key-" + number % 20;
    }

    /** Checks that these are what {@link #send} sent: each once, and each key's in order. */
    static void inKeyOrder(int count, List<ConsumerRecord<String, String>> records) {
        equal(IntStream.range(0, count).boxed().collect(Collectors.groupingBy(JavaClient::key)),
                records.stream().collect(Collectors.groupingBy(
                        ConsumerRecord::key, Collectors.mapping(r -> Integer.valueOf(r.value()), Collectors.toList()))));
    }

    /** Returns how many partitions the consumer has. */
    static int poll(Consumer<String, String> consumer, List<ConsumerRecord<String, String>> into) {
        consumer.poll(POLL).forEach(into::add);
        return consumer.assignment().size();
    }

    static List<ConsumerRecord<String, String>> take(Consumer<String, String> consumer, int count) throws Exception {
        var records = new ArrayList<ConsumerRecord<String, String>>();
        until(count + " records", () -> poll(consumer, records) > 0 && records.size() >= count);
        return records;
    }

    static List<String> values(List<ConsumerRecord<String, String>> records) {
        return records.stream().map(ConsumerRecord::value).toList();
    }

    static void commit(ShareConsumer<String, String> consumer) {
        consumer.commitSync().values().forEach(error -> equal(Optional.empty(), error));
    }

    static HttpRequest.Builder request(String path) {
        return HttpRequest.newBuilder(URI.create("http://" + http + path)).timeout(Duration.ofSeconds(30));
    }

    static String call(HttpRequest.Builder request) throws Exception {
        var client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
        var response = client.send(request.build(), HttpResponse.BodyHandlers.ofString());
        check(response.statusCode() < 300, response.body());
        return response.body();
    }

    static void until(String what, Callable<Boolean> condition) throws Exception {
        var deadline = Instant.now().plusSeconds(40);
        while (!condition.call()) check(Instant.now().isBefore(deadline), "waited too long for " + what);
    }

    static void fails(Class<? extends Exception> expected, Future<?> future) throws Exception {
        try {
            future.get(20, TimeUnit.SECONDS);
            throw new AssertionError("expected " + expected.getSimpleName() + ", but it succeeded");
        } catch (ExecutionException failure) {
            if (!expected.isInstance(failure.getCause())) throw failure;
        }
    }

    static void equal(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) throw new AssertionError("expected " + expected + ", but got " + actual);
    }

    static void check(boolean condition, String otherwise) {
        if (!condition) throw new AssertionError(otherwise);
    }
}
