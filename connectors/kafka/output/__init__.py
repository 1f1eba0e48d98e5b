"""Alerts, notices and dead letters as Kafka messages, and escalations for Alertmanager."""
