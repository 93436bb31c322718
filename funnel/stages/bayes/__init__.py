"""The adaptively parsimonious posterior, and its saturated rival."""
