"""Synthetic designs: those of the papers, and the demo campaign."""
