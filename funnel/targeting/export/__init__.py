"""Scores as SQL that other engines run."""
