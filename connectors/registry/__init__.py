"""Decodes records in Schema Registry framing, each with the schema whose id it carries."""
