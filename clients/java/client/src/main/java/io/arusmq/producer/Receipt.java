package io.arusmq.producer;

/**
 * Says where a record is stored, durably.
 *
 * @param topic the topic's name
 * @param partition the partition, from 0
 * @param offset the record's place in the partition
 */
public record Receipt(String topic, int partition, long offset) {}
