"""Limits on what is read and fitted. docs/data.md lists them."""

COLUMNS = 5_000
LEVELS = 200_000  # distinct values of a category
NAMED_LEVELS = 1_000  # levels of a category that a formula names, each with a coefficient
AUTOMATIC_LEVELS = 200  # the commonest levels of an automatic candidate; the rest are pooled
TERMS = 20_000  # of one stage
NESTING = 30  # of a formula's parentheses
EXPRESSION_SIZE = 200  # operations in one term
COEFFICIENTS = 4_000  # estimated together
DEPENDENT_STAGES = 6
PATTERNS = 300_000_000  # that a population's rule is chosen from
CUSTOMER_PATTERNS = 5_000_000  # that each customer's rule is chosen from
MODEL_BYTES = 200_000_000
