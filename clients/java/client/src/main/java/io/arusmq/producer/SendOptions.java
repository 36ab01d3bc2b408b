package io.arusmq.producer;

/** The settings that shape each Send. */
record SendOptions(Compression compression, boolean mandatory) {}
