"""Views of results for terminals and notebooks."""
