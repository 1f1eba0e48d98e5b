"""Per-event features: event time, field types, scales, vocabulary, entities and their history."""
