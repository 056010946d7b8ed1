"""Average precision and the false-positive ratio."""
