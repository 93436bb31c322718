"""Learning consideration rules (Hauser et al.), and their rivals."""
