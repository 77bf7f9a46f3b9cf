"""Imports, exports, copies and Kafka sinks: the console's pages."""
