package io.arusmq.consumer;

/**
 * Offsets whose records were removed, by retention, a trim or a repair, before they were read. The
 * holes that compaction and erasure leave are not gaps.
 *
 * @param topic the topic's name
 * @param partition the partition's number
 * @param startOffset the first offset that is missing
 * @param endOffset the offset after the last one that is missing
 */
public record Gap(String topic, int partition, long startOffset, long endOffset) {
  static Gap of(io.arusmq.v1.Gap gap) {
    return new Gap(gap.getTopic(), gap.getPartition(), gap.getStartOffset(), gap.getEndOffset());
  }
}
