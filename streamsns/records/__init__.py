"""Input records: packing to MessagePack, transcoding, flattening to named fields, and redaction."""
