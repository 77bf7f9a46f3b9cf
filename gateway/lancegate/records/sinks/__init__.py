"""Kafka sinks, and how far each has come."""
