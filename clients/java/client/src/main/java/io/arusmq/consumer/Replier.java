package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.Header;
import io.arusmq.Reason;
import io.arusmq.Reply;
import io.arusmq.Serializer;
import io.arusmq.internal.Brokers;
import io.arusmq.producer.ReplyEncoder;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.ReplyRequest;
import java.util.Optional;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Calls a {@link ReplyHandler}, and sends its reply. A record that was handled is committed even if
 * its reply cannot be delivered, since another attempt would only repeat the work.
 */
record Replier<K, V, R>(Brokers brokers, Serializer<R> values, ReplyHandler<K, V, R> handler)
    implements Handler<K, V> {
  private static final Logger LOG = LoggerFactory.getLogger(Listener.class);
  private static final String REPLY_TO = "arus-reply-to";

  /** Any producer can set the header, so it is cut to a size that a call can carry. */
  private static final int MAX_ADDRESS_LENGTH = 256;

  @Override
  public void handle(ConsumerRecord<K, V> request) throws Exception {
    Reply<R> reply = handler.handle(request);
    Optional<String> address =
        request.headers().stream()
            .filter(header -> header.name().equals(REPLY_TO))
            .findFirst()
            .map(Header::text)
            .map(text -> text.substring(0, Math.min(text.length(), MAX_ADDRESS_LENGTH)));
    if (address.isEmpty()) {
      LOG.warn("the reply to {} was not delivered: the record is not a request", request);
      return;
    }
    var call = ReplyRequest.newBuilder().setReplyTo(address.get());
    try {
      if (reply != null) {
        call.setRecord(ReplyEncoder.encode(values, request.topic(), reply));
      }
    } catch (ArusException e) {
      throw rejection(e);
    }
    try {
      brokers.query(BrokerServiceGrpc.getReplyMethod(), call.build());
    } catch (ArusException e) {
      if (e.reason() == Reason.RECORD_TOO_LARGE) {
        throw rejection(e);
      }
      LOG.warn("the reply to {} was not delivered: {}", request, e.getMessage());
    }
  }

  private static RejectException rejection(ArusException why) {
    return new RejectException("the handler's reply cannot be sent: " + why.getMessage(), why);
  }
}
