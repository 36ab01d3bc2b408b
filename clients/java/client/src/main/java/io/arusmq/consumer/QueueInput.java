package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.v1.CommitTransactionRequest;

/** An {@link Input} of a queue group. Its claim lasts until it ends, so its lease is extended. */
record QueueInput(QueueSession session, Claim claim, ConsumerRecord<?, ?> record) implements Input {
  @Override
  public boolean held() {
    return !claim.dropped;
  }

  @Override
  public void addTo(CommitTransactionRequest.Builder commit) {
    int last = commit.getAcksCount() - 1;
    boolean same = last >= 0 && commit.getAcksOrBuilder(last).getEpoch() == claim.id.epoch();
    var acks = same ? commit.getAcksBuilder(last) : commit.addAcksBuilder();
    acks.setEpoch(claim.id.epoch()).addOffsets(claim.id.offset());
  }

  @Override
  public void committed() {
    session.acked(claim);
  }

  @Override
  public void drop() {} // The session has dropped the claim already.

  @Override
  public void fail(ArusException why) {
    session.fail(claim, record, why);
  }

  @Override
  public void giveBack(Link link) {
    session.giveBack(claim);
  }
}
