"""Kafka sinks: a topic of JSON or Avro records into a table, each record exactly once."""
