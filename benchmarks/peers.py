"""The reference detector: river's OneHotEncoder, MinMaxScaler and HalfSpaceTrees."""

from river import anomaly, compose, preprocessing


def build_river_pipeline(first_record):
    """Return a river pipeline that one-hot encodes the fields that are strings in `first_record`."""
    string_fields = [name for name, value in first_record.items() if isinstance(value, str)]
    steps = [preprocessing.MinMaxScaler(), anomaly.HalfSpaceTrees(seed=0)]
    if string_fields:
        encoder = compose.Select(*string_fields) | preprocessing.OneHotEncoder()
        steps.insert(0, encoder + compose.Discard(*string_fields))
    return compose.Pipeline(*steps)
