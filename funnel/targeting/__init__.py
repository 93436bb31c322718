"""From a model to decisions."""
