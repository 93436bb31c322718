"""Data sources through DuckDB, outcomes, formulas and terms, and writing results."""
