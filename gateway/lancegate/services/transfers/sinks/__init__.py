"""Kafka sinks: a topic of JSON records into a table, each record exactly once."""
