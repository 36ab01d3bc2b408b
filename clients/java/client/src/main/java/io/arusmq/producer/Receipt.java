package io.arusmq.producer;

/**
 * Says where a record is stored, durably. A scheduled record gets another offset when it is due,
 * and this one names it in a cancellation.
 *
 * @param topic the topic's name
 * @param partition the partition, from 0
 * @param offset the record's place in the partition
 */
public record Receipt(String topic, int partition, long offset) {}
