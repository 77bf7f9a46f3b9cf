"""Imports, exports, copies and Kafka sinks, under a caller's rights."""
