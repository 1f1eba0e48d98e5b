"""Alarms, incidents, feedback, reasons and summaries."""
