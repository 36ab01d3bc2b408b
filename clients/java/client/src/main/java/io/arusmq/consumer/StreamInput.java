package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.v1.CommitTransactionRequest;

/** An {@link Input} of a stream group. It holds back its epoch's commands until it ends. */
final class StreamInput implements Input {
  private final StreamSession session;
  private final ConsumerRecord<?, ?> record;
  private final Epoch epoch;

  StreamInput(StreamSession session, ConsumerRecord<?, ?> record) {
    this.session = session;
    this.record = record;
    this.epoch = record.epoch();
    epoch.staged++;
  }

  @Override
  public ConsumerRecord<?, ?> record() {
    return record;
  }

  /** Once an earlier record has failed, this one comes again after it. */
  @Override
  public boolean held() {
    return !epoch.ended && (epoch.fail == null || record.cursor() < epoch.fail.getOffset());
  }

  @Override
  public void addTo(CommitTransactionRequest.Builder commit) {
    int last = commit.getCommitsCount() - 1;
    boolean same = last >= 0 && commit.getCommitsOrBuilder(last).getEpoch() == record.epochId();
    var offset = same ? commit.getCommitsBuilder(last) : commit.addCommitsBuilder();
    offset.setEpoch(record.epochId()).setOffset(record.cursor() + 1);
  }

  @Override
  public void committed() {
    epoch.committed = Math.max(epoch.committed, record.cursor() + 1);
    drop();
  }

  @Override
  public void drop() {
    epoch.staged--;
    session.report(epoch);
  }

  @Override
  public void fail(ArusException why) {
    session.fail(record, why);
    drop();
  }

  /**
   * Ends the epoch and the stream. The next stream does not resume the epoch, so the broker begins
   * another at the committed offset.
   */
  @Override
  public void giveBack(Link link) {
    session.retire(epoch);
    drop();
    link.drop(link.server.unavailable("could not commit " + record + ", which will be read again"));
  }
}
