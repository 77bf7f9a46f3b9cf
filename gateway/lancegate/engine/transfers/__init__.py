"""Imports, exports, copies and Kafka sinks: the calls to Lance and DataFusion."""
