"""Imports, exports and Kafka sinks."""
