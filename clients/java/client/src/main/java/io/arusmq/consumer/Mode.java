package io.arusmq.consumer;

/** How a group shares its records among its members. It is fixed when the group is created. */
public enum Mode {
  /** Each partition has one owner, which handles its records in order. */
  STREAM,
  /** Any member may get any record. Those of one key are handled one at a time, and in order. */
  QUEUE
}
