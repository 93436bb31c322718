"""DOCMP as Hauser et al. print it, for a general solver. It shares no code with funnel."""

import itertools

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp


def pattern_matches(columns, size, negate=False):
    """(profiles, patterns), for columns of levels."""
    aspects = [[column == level for level in np.unique(column)] for column in map(np.asarray, columns)]
    if negate:
        flat = [one for own in aspects for level in own for one in (level, ~level)]
        sets = (one for count in range(1, size + 1) for one in itertools.combinations(flat, count))
    else:
        features = (one for count in range(1, size + 1) for one in itertools.combinations(aspects, count))
        sets = (one for own in features for one in itertools.product(*own))
    return np.array([np.all(one, 0) for one in sets]).T


def printed_docmp(matches, passed, complexity, market=0.0, pull=0.0, weight=1.0, most=np.inf):
    """The least objective over the patterns w, the false positives ξ+ and the false negatives ξ-."""
    rows, patterns = matches.shape
    matches, one = sparse.csr_array(matches.astype(float)), sparse.eye_array(rows)
    cost = [
        np.full(patterns, complexity),
        weight * (1 - passed + pull * (1 - market)),
        weight * (passed + pull * market),
    ]
    is_pattern = np.arange(patterns + 2 * rows) < patterns
    constraints = [
        LinearConstraint(sparse.hstack([matches, -one, 0 * one]), ub=0),
        LinearConstraint(sparse.hstack([matches, 0 * one, one]), lb=1),
        *[LinearConstraint(is_pattern[None].astype(float), ub=most)] * (most < np.inf),
    ]
    bounds = Bounds(0, np.where(is_pattern, 1, np.inf))
    found = milp(
        np.concatenate(cost), constraints=constraints, integrality=is_pattern, bounds=bounds, options={"mip_rel_gap": 0}
    )
    return found.fun
