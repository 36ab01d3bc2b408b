package example.stubs;

import com.google.protobuf.ByteString;
import io.arusmq.v1.Batch;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.BrokerServiceGrpc.BrokerServiceBlockingStub;
import io.arusmq.v1.Command;
import io.arusmq.v1.Commit;
import io.arusmq.v1.ControlRequest;
import io.arusmq.v1.Delivery;
import io.arusmq.v1.Event;
import io.arusmq.v1.Join;
import io.arusmq.v1.Leave;
import io.arusmq.v1.Open;
import io.arusmq.v1.PublishRequest;
import io.arusmq.v1.Record;
import io.arusmq.v1.Reply;
import io.arusmq.v1.SubscribeRequest;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import java.util.concurrent.TimeUnit;

/** Publishes a record and consumes it in a group, with nothing but the generated stubs. */
public final class Greetings {
  private Greetings() {}

  /** Takes a broker's address. */
  public static void main(String[] args) throws InterruptedException {
    ManagedChannel channel = ManagedChannelBuilder.forTarget(args[0]).usePlaintext().build();
    try {
      BrokerServiceBlockingStub broker = BrokerServiceGrpc.newBlockingStub(channel);
      var hello = Record.newBuilder().setValue(ByteString.copyFromUtf8("hello"));
      var batch = Batch.newBuilder().addRecords(hello);
      broker.publish(PublishRequest.newBuilder().setTopic("greetings").setBatch(batch).build());
      consumeOneDelivery(broker);
    } finally {
      channel.shutdownNow().awaitTermination(10, TimeUnit.SECONDS);
    }
  }

  private static void consumeOneDelivery(BrokerServiceBlockingStub broker) {
    var open =
        Open.newBuilder().setJoin(Join.newBuilder().setGroup("greeters").addTopics("greetings"));
    var events = broker.subscribe(SubscribeRequest.newBuilder().setOpen(open).build());
    String session = events.next().getEvent().getOpened().getSessionId();
    Event event = events.next().getEvent();
    while (!event.hasDelivery()) {
      event = events.next().getEvent();
    }

    Delivery delivery = event.getDelivery();
    var commit = Commit.newBuilder().setEpoch(delivery.getEpoch());
    for (Batch batch : delivery.getBatchesList()) {
      batch.getRecordsList().forEach(r -> System.out.println(r.getValue().toStringUtf8()));
      commit.setOffset(batch.getBaseOffset() + batch.getCount());
    }
    var control =
        ControlRequest.newBuilder()
            .setSessionId(session)
            .addCommands(Command.newBuilder().setCommit(commit))
            .addCommands(Command.newBuilder().setLeave(Leave.getDefaultInstance()));
    for (Reply reply : broker.control(control.build()).getRepliesList()) {
      if (reply.hasError()) {
        throw new IllegalStateException(reply.getError().getMessage());
      }
    }
  }
}
