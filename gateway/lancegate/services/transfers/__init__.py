"""Imports, exports, copies and Kafka sinks: the use cases of several steps."""
