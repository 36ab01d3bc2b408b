package io.arusmq.producer;

import io.arusmq.v1.Batch;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.BrokerServiceGrpc.BrokerServiceBlockingStub;
import io.arusmq.v1.FetchRequest;
import io.arusmq.v1.FetchResponse;
import io.arusmq.v1.Position;
import io.arusmq.v1.Record;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import java.util.ArrayList;
import java.util.List;

/** Sees what a broker holds through the generated stubs alone. */
final class Stubs implements AutoCloseable {
  private final ManagedChannel channel;
  final BrokerServiceBlockingStub broker;

  Stubs(String address) {
    channel = ManagedChannelBuilder.forTarget(address).usePlaintext().build();
    broker = BrokerServiceGrpc.newBlockingStub(channel);
  }

  List<Record> records(String topic, int partition) {
    List<Record> records = new ArrayList<>();
    var request = FetchRequest.newBuilder().setTopic(topic).setPartition(partition);
    while (true) {
      FetchResponse response = broker.fetch(request.build());
      for (Batch batch : response.getBatchesList()) {
        records.addAll(batch.getRecordsList());
      }
      if (response.getNextOffset() == response.getEndOffset()) {
        return records;
      }
      request.setStart(Position.newBuilder().setOffset(response.getNextOffset()));
    }
  }

  List<String> values(String topic, int partition) {
    return records(topic, partition).stream().map(r -> r.getValue().toStringUtf8()).toList();
  }

  @Override
  public void close() {
    channel.shutdownNow();
  }
}
