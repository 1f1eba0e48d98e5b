"""Aggregates, which reduce the events of a window to series values. Alarms are raised in `alerting`."""
