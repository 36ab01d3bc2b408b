package io.arusmq.admin;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.google.protobuf.Duration;
import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.junit.ArusBroker;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.v1.AdminServiceGrpc;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.CompactTopicRequest;
import io.arusmq.v1.CompactTopicResponse;
import io.arusmq.v1.EraseKeyRequest;
import io.arusmq.v1.EraseKeyResponse;
import io.arusmq.v1.MetadataRequest;
import io.arusmq.v1.MetadataResponse;
import io.arusmq.v1.TopicConfig;
import io.grpc.Context;
import io.grpc.Server;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.StreamObserver;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.function.Executable;

@Timeout(120)
class CompactionTest {
  @RegisterExtension static final ArusBroker BROKER = new ArusBroker();

  private static final TopicConfig COMPACTED = TopicConfig.newBuilder().setCompact(true).build();
  private static final CompactTopicRequest COMPACT =
      CompactTopicRequest.newBuilder().setName("t").build();
  private static final EraseKeyRequest ERASE =
      EraseKeyRequest.newBuilder().setName("t").setKey("a").build();

  @Test
  void previewsRemoveNothingAndTheCallsDo() {
    Admin admin = BROKER.admin();
    admin.createTopic("t", COMPACTED);
    try (var producer =
        Producer.builder(Serializer.string(), Serializer.string())
            .servers(BROKER.address())
            .build()) {
      for (String key : List.of("a", "a", "a", "b")) {
        producer.send(new ProducerRecord<>("t", key, "v")).join();
      }
    }
    assertEquals(2, admin.previewCompaction(COMPACT).getPreview().getReplaced());
    assertEquals(3, admin.previewErase(ERASE).getRecords());
    assertEquals(4, admin.previewCompaction(COMPACT).getPreview().getRecords());

    assertEquals(4, admin.compactTopic(COMPACT).getPartitions(0).getCompactedOffset());
    assertEquals(1, admin.eraseKey(ERASE).getRecords());
    assertEquals(1, admin.previewCompaction(COMPACT).getPreview().getRecords());
  }

  @Test
  void theCallsHaveNoDeadline() throws IOException {
    try (var fake = new FakeBroker("compaction");
        var admin = fake.admin()) {
      admin.compactTopic(COMPACT);
      admin.previewCompaction(COMPACT);
      admin.eraseKey(ERASE);
      admin.previewErase(ERASE);
      assertEquals(List.of(false, false, false, false), fake.hadDeadline);
    }
  }

  @Test
  void nothingIsAskedOfABrokerThatLacksTheFeature() throws IOException {
    var retention = TopicConfig.newBuilder().setTombstoneRetention(Duration.getDefaultInstance());
    try (var fake = new FakeBroker("topic-id-checks");
        var admin = fake.admin()) {
      var topic = io.arusmq.v1.Topic.newBuilder().setName("t").setId("id").build();
      List<Executable> calls =
          List.of(
              () -> admin.createTopic("t", COMPACTED),
              () -> admin.updateTopic("t", retention.build()),
              () -> admin.updateTopic(topic, COMPACTED),
              () -> admin.compactTopic(COMPACT),
              () -> admin.eraseKey(ERASE));
      for (Executable call : calls) {
        var refusal = assertThrows(ArusException.class, call);
        assertEquals(Reason.UPGRADE_REQUIRED, refusal.reason());
        assertFalse(refusal.outcomeUnknown());
      }
    }
  }

  /** Lists one feature, and notes whether each compaction or erasure came with a deadline. */
  private static final class FakeBroker
      implements BrokerServiceGrpc.AsyncService, AdminServiceGrpc.AsyncService, AutoCloseable {
    final List<Boolean> hadDeadline = new CopyOnWriteArrayList<>();
    private final String feature;
    private final Server server;

    FakeBroker(String feature) throws IOException {
      this.feature = feature;
      server =
          NettyServerBuilder.forAddress(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))
              .addService(BrokerServiceGrpc.bindService(this))
              .addService(AdminServiceGrpc.bindService(this))
              .build()
              .start();
    }

    Admin admin() {
      return Admin.builder().servers("127.0.0.1:" + server.getPort()).serversOnly(true).build();
    }

    @Override
    public void metadata(MetadataRequest request, StreamObserver<MetadataResponse> reply) {
      reply.onNext(MetadataResponse.newBuilder().addFeatures(feature).build());
      reply.onCompleted();
    }

    @Override
    public void compactTopic(
        CompactTopicRequest request, StreamObserver<CompactTopicResponse> reply) {
      answer(reply, CompactTopicResponse.getDefaultInstance());
    }

    @Override
    public void eraseKey(EraseKeyRequest request, StreamObserver<EraseKeyResponse> reply) {
      answer(reply, EraseKeyResponse.getDefaultInstance());
    }

    private <T> void answer(StreamObserver<T> reply, T response) {
      hadDeadline.add(Context.current().getDeadline() != null);
      reply.onNext(response);
      reply.onCompleted();
    }

    @Override
    public void close() {
      server.shutdownNow();
    }
  }
}
