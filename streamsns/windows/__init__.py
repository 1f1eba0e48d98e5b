"""Aggregation of events by event time, and the forecast and exceedance test that all aggregates share."""
