"""Conversion of records in their sources' formats to the events that the detector reads. No I/O.

`normalizer.EventNormalizer` is the entry point for both files and Kafka.
"""
