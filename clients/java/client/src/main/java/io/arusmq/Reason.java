package io.arusmq;

/** A stable name for a kind of failure: those of the broker, and then the library's own. */
public enum Reason {
  /** A fault in the broker; its log has the details. */
  INTERNAL,
  /** The broker cannot serve the call just now. */
  UNAVAILABLE,
  /** The broker is shutting down. */
  DRAINING,
  /** The change may or may not have been made. */
  OUTCOME_UNKNOWN,
  /** A field of the request is missing or out of range. */
  INVALID_REQUEST,
  /** A name breaks the naming rules, or is reserved. */
  INVALID_NAME,
  /** The request would exceed one of the broker's stated limits, or a table its own. */
  LIMIT_EXCEEDED,
  /** Free space is below the broker's reserve. */
  DISK_FULL,
  /** Stored data is damaged or cannot be written, and needs an operator. */
  STORAGE_FAILED,
  /** The caller may not do that. */
  FORBIDDEN,
  /** The call has no credentials, or ones that the broker does not accept. */
  UNAUTHENTICATED,
  /**
   * The token or client certificate has expired. The library reports it once no fresh one comes.
   */
  TOKEN_EXPIRED,
  /** The broker is at its limit of connections, streams or memory just now. */
  OVERLOADED,
  /** The request needs a feature that not every broker of the cluster has yet. */
  UPGRADE_REQUIRED,
  /** There is no such topic, or it was made again since its id was read. */
  TOPIC_NOT_FOUND,
  /** The name is taken. Names that differ only in upper and lower case count as the same. */
  TOPIC_EXISTS,
  /** The topic has no such partition. */
  PARTITION_NOT_FOUND,
  /** The offset is not in the partition. */
  OFFSET_OUT_OF_RANGE,
  /** A partition of an until-acked topic is at its size limit. */
  TOPIC_FULL,
  /** The batch cannot be parsed or decompressed. */
  BATCH_MALFORMED,
  /** The batch has too many records or bytes, once decompressed. */
  BATCH_TOO_LARGE,
  /** A record is over the topic's limit. */
  RECORD_TOO_LARGE,
  /** The records were partitioned with an out-of-date partition count. */
  STALE_PARTITION_COUNT,
  /** The sequence skips a number. */
  SEQUENCE_GAP,
  /** The batch was stored too long ago for its offsets to be known. */
  SEQUENCE_TOO_OLD,
  /**
   * The partition does not know the producer, so its sequence must be 0. Or the broker has
   * forgotten a transactional producer's name, which must be opened again.
   */
  UNKNOWN_PRODUCER,
  /**
   * An earlier batch for the partition failed, so storing this one would reorder them. Resend from
   * the failed batch, or open a new stream.
   */
  EARLIER_BATCH_FAILED,
  /** A record of a mandatory producer matches no group's binding. */
  UNROUTABLE,
  /** There is no such group. */
  GROUP_NOT_FOUND,
  /** The name is taken. Names that differ only in upper and lower case count as the same. */
  GROUP_EXISTS,
  /** The group has connected members. */
  GROUP_IN_USE,
  /** The group is not of the mode that the member expects. */
  MODE_MISMATCH,
  /** The epoch has ended, or was never this member's. */
  STALE_EPOCH,
  /** The member does not hold that partition or record. */
  NOT_ASSIGNED,
  /** The commit is before the committed offset; only a seek goes back. */
  COMMIT_BEHIND,
  /**
   * The member missed its heartbeats, made no progress or let a lease run out, and may join again.
   */
  MEMBER_EVICTED,
  /** Another stream joined with the same member id. */
  MEMBER_REPLACED,
  /** The session has ended. */
  SESSION_NOT_FOUND,
  /** The producer's name has been opened again, and this holder can do nothing more. */
  PRODUCER_FENCED,
  /** The transaction is aborted, so it cannot commit. */
  TRANSACTION_ABORTED,
  /** The transaction has ended, so it takes no more records. */
  TRANSACTION_ENDED,
  /** A group has dead-lettered the request. The message has the handler's last error. */
  REQUEST_FAILED,
  /** No reply came before the deadline. A handler may have run, or may still be running. */
  REQUEST_TIMED_OUT,
  /** Nobody waits for the reply. */
  CALLER_GONE,
  /** The broker confirmed nothing within the producer's delivery timeout. */
  DELIVERY_TIMEOUT,
  /** The producer's buffer stayed full for as long as a send may wait. */
  BUFFER_FULL,
  /** The call did not end within its time. */
  TIMEOUT,
  /** The waiting thread was interrupted; its flag is set again. */
  INTERRUPTED,
  /** The client is closed. */
  CLOSED,
  /** A serializer or a deserializer failed. */
  SERIALIZATION,
  /** The token's supplier or file failed, was too slow, or gave what cannot be a token. */
  TOKEN_UNAVAILABLE,
  /** A reason that is newer than this library. */
  UNRECOGNIZED,
}
