"""Defaults that the command line imports without loading the Kafka client."""

DEFAULT_GROUP = "streamsns"
