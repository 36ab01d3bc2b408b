package io.arusmq.consumer;

import com.google.protobuf.BytesValue;
import com.google.protobuf.InvalidProtocolBufferException;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.Command;
import io.arusmq.v1.ConsumeRequest;
import io.arusmq.v1.Event;
import io.arusmq.v1.GroupMode;
import io.arusmq.v1.Reason;
import io.arusmq.v1.Reply;
import io.arusmq.v1.Stalled;
import io.grpc.CallOptions;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.grpc.Server;
import io.grpc.ServerServiceDefinition;
import io.grpc.Status;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.ServerCalls;
import io.grpc.stub.StreamObserver;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Passes Consume streams to a real broker, and answers chosen commands as a broker does whose
 * coordinator moves at that very moment. It also stalls each new epoch in passing.
 */
final class Meddler implements AutoCloseable {
  /** What becomes of a command. */
  enum Mishap {
    /** It never reaches the coordinator. */
    REFUSED,
    /** It is carried out, and the stream tells of neither that nor what follows from it. */
    DONE_UNSEEN
  }

  /** As a BytesValue, a response holds its event undecoded, so raw batches pass as they are. */
  private static final MethodDescriptor<ConsumeRequest, BytesValue> CONSUME =
      BrokerServiceGrpc.getConsumeMethod().toBuilder(
              ProtoUtils.marshaller(ConsumeRequest.getDefaultInstance()),
              ProtoUtils.marshaller(BytesValue.getDefaultInstance()))
          .build();

  private final Map<Command.KindCase, Mishap> planned = new ConcurrentHashMap<>();
  private final ManagedChannel broker;
  private final Server server;

  Meddler(String address) throws IOException {
    broker = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
    var service =
        ServerServiceDefinition.builder(BrokerServiceGrpc.SERVICE_NAME)
            .addMethod(CONSUME, ServerCalls.asyncBidiStreamingCall(Stream::new))
            .build();
    var loopback = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    server = NettyServerBuilder.forAddress(loopback).addService(service).build().start();
  }

  String address() {
    return "127.0.0.1:" + server.getPort();
  }

  /** Plans a mishap for the next command of a kind. */
  void plan(Command.KindCase kind, Mishap mishap) {
    planned.put(kind, mishap);
  }

  boolean allHappened() {
    return planned.isEmpty();
  }

  private static io.arusmq.v1.Error passing(Reason reason) {
    var error = io.arusmq.v1.Error.newBuilder().setReason(reason).setRetryable(true);
    return error.setMessage("the coordinator has moved").build();
  }

  private static Event parse(BytesValue response) {
    try {
      return Event.parseFrom(response.getValue());
    } catch (InvalidProtocolBufferException e) {
      throw new AssertionError(e);
    }
  }

  /** The call to the broker is made in the client's context, so it is cancelled with it. */
  private final class Stream implements StreamObserver<ConsumeRequest> {
    private final StreamObserver<BytesValue> client;
    private final StreamObserver<ConsumeRequest> upstream;
    private volatile long unseen; // the id of the command from which on nothing is told
    private boolean queue;
    private boolean ended;

    Stream(StreamObserver<BytesValue> client) {
      this.client = client;
      this.upstream =
          ClientCalls.asyncBidiStreamingCall(
              broker.newCall(CONSUME, CallOptions.DEFAULT), new Events());
    }

    @Override
    public void onNext(ConsumeRequest request) {
      for (Command command : request.getCommandsList()) {
        Mishap mishap = planned.remove(command.getKindCase());
        if (mishap == Mishap.REFUSED) {
          refuse(command.getId(), Reason.REASON_UNAVAILABLE);
          return;
        } else if (mishap == Mishap.DONE_UNSEEN) {
          unseen = command.getId();
        }
      }
      upstream.onNext(request);
    }

    @Override
    public void onError(Throwable cancelled) {}

    @Override
    public void onCompleted() {
      upstream.onCompleted();
    }

    private void refuse(long id, Reason reason) {
      tell(Event.newBuilder().setReply(Reply.newBuilder().setId(id).setError(passing(reason))));
    }

    private void tell(Event.Builder event) {
      tell(BytesValue.of(event.build().toByteString()));
    }

    private synchronized void tell(BytesValue response) {
      if (!ended) {
        client.onNext(response);
      }
    }

    private synchronized void end(Runnable how) {
      if (!ended) {
        ended = true;
        how.run();
      }
    }

    private final class Events implements StreamObserver<BytesValue> {
      @Override
      public void onNext(BytesValue response) {
        Event event = parse(response);
        queue |= event.getOpened().getMode() == GroupMode.GROUP_MODE_QUEUE;
        if (unseen == 0) {
          tell(response);
          for (var assignment : event.getAssigned().getAssignmentsList()) {
            var stalled = Stalled.newBuilder().setEpoch(assignment.getEpoch());
            tell(
                Event.newBuilder()
                    .setStalled(stalled.setError(passing(Reason.REASON_UNAVAILABLE))));
          }
        } else if (event.getReply().getId() == unseen) {
          refuse(unseen, Reason.REASON_OUTCOME_UNKNOWN);
          if (queue) { // Its member keeps a stream after a refusal, and this one has lost events.
            end(() -> client.onError(Status.UNAVAILABLE.asException()));
          }
        }
      }

      @Override
      public void onError(Throwable error) {
        end(() -> client.onError(error));
      }

      @Override
      public void onCompleted() {
        end(client::onCompleted);
      }
    }
  }

  @Override
  public void close() {
    server.shutdownNow();
    broker.shutdownNow();
  }
}
