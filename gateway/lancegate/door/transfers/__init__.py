"""Imports, exports, copies and Kafka sinks: the operations, under a caller's rights."""
