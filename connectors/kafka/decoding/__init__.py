"""Conversion of Kafka records to events."""
