"""A stand-in for the log-likelihood that is quadratic in the coefficients at any value of the links.

The likelihood is a sum of probits in each stage's η (see ridge.py), and each is expanded to second order around a
reference fit. Along the ridge η_k ≈ Σ_j t_kj a_j + u_k'B, where a_j is stage j's index and B a few fixed functions of
the reference indices. One Gram matrix for each stage then serves all links. The constants t and u are smooth in the
links: they are computed exactly on some typical rows at a few hundred values, and interpolated by polynomials.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from funnel.stages import correlation
from funnel.stages.bayes.prior import Space
from funnel.stages.bayes.ridge import Step, probit
from funnel.stages.design import Block
from funnel.stages.orthant import Orthant, mills
from funnel.stages.quadrature import Array
from funnel.stages.threads import in_order

_TYPICAL_ROWS = 160
_DEGREES = {1: 9, 3: 6, 6: 3, 10: 3, 15: 2}  # by the number of links that a stage depends on


def basis(indices: Array) -> Array:
    """B for the last of these stages: the selection effects of the earlier ones, and their products with its index."""
    *earlier, own = indices
    bounded = [index.clip(-4, 4) for index in earlier]
    shifts = [mills(index) for index in bounded]
    narrowing = [shift * (shift + index) for shift, index in zip(shifts, bounded)]
    selection = [*shifts, *narrowing, *(one * other for one, other in itertools.combinations_with_replacement(shifts, 2))]
    near = own.clip(-4, 4)
    curved = [near * one for one in (*selection, *bounded)] + [near**2 * one for one in (1, near, *narrowing)]
    return np.stack([np.ones_like(own), *indices, *selection, *curved])


@dataclass(frozen=True)
class Typical:
    """Rows that stand for those who reached a stage, chosen by how much each tells about it."""

    indices: Array
    probit: Array


class Expansion:
    """For each stage, -½ T'GT + h'T in T = (t ∘ weights, u)."""

    def __init__(self, space: Space, weights: Array, links: Array) -> None:
        design = self.design = space.design
        self.coefficients = design.dense(space.coefficients(weights))
        self.correlation = correlation.matrix(correlation.from_links(links)) if len(links) else None
        self.widths = np.maximum.accumulate([own.max() + 1 for own in design.features])
        stages, size = design.stages, design.size
        sums: list[Array] = [np.zeros(())] * stages
        candidates: list[list[Array]] = [[] for _ in range(stages)]
        for parts in design.map(self._expand, effort=4):
            for stage, (products, rows) in enumerate(parts):
                sums[stage] = sums[stage] + products
                candidates[stage].append(rows)
        self.typical = [self._typical(np.concatenate(own, 1)) for own in candidates]

        # The last row and column stay zero: chains with fewer terms than others are padded with them.
        self.gram = np.zeros((stages, size + 1, size + 1))
        self.pull = np.zeros((stages, size + 1))
        self.cross, self.basis_gram, self.basis_pull = [], [], []
        loadings = design.dense(space.loadings.T).sum(1)
        for stage, (width, products) in enumerate(zip(self.widths, sums)):
            known = slice(0 if len(links) else design.spans[stage].start, design.spans[stage].stop)
            mapped = loadings[known, :width] @ products[:width]
            self.gram[stage, known, known] = mapped[:, :width] @ loadings[known, :width].T
            self.pull[stage, known] = mapped[:, -1]
            self.cross.append(np.pad(mapped[:, width:-1], ((known.start, size + 1 - known.stop), (0, 0))))
            self.basis_gram.append(products[width:, width:-1])
            self.basis_pull.append(products[width:, -1])

    def _expand(self, block: Block) -> list[tuple[Array, Array]]:
        indices = self.coefficients[: block.depth, : len(block.x)] @ block.x
        parts, log_reached = [], np.zeros(block.rows)
        for stage in range(block.depth):
            sign, x = block.sign(stage), block.x[: self.widths[stage]]
            signed = sign * indices[stage]
            if self.correlation is not None:
                signs = np.array([*[1.0] * stage, sign])
                orthant = Orthant(self.correlation[: stage + 1, : stage + 1] * np.outer(signs, signs))
                log_through = orthant.log_probability([*indices[:stage], signed])
                if stage:
                    signed, x = probit(log_through - log_reached), np.concatenate([x, basis(indices[: stage + 1])])
                log_reached = log_through
            slope = mills(signed)
            curvature = block.weighted(np.clip(slope * (slope + signed), 0, 1))
            scaled = x * np.sqrt(curvature)
            pull = x @ (sign * (block.weighted(slope) + curvature * signed))
            stride = 1 + self.design.rows // 100_000
            rows = np.concatenate([indices[: stage + 1, ::stride], [sign * signed[::stride], curvature[::stride]]])
            parts.append((np.column_stack([scaled @ scaled.T, pull]), rows))
        return parts

    @staticmethod
    def _typical(rows: Array) -> Typical:
        """Evenly spaced by information along η, with the rows at each index's ends added."""
        rows = rows[:, np.lexsort(rows[:-1])]
        running = np.cumsum(rows[-1] + 1e-12)
        chosen = np.searchsorted(running, running[-1] * (np.arange(_TYPICAL_ROWS) + 0.5) / _TYPICAL_ROWS)
        informative = np.flatnonzero(rows[-1] >= 0.01 * rows[-1, chosen].mean()) if rows[-1].any() else chosen
        ends = [informative[pick(index[informative])] for index in rows[:-2] for pick in (np.argmin, np.argmax)]
        picked = rows[:, [*chosen, *ends]]
        return Typical(picked[:-2], picked[-2].clip(-4, 4))


def _coordinates(links: Array) -> Array:
    """Bounded, and smooth: the entries of R's Cholesky factor."""
    stages = np.array([stage for stage, _ in correlation.pairs((1 + math.isqrt(1 + 8 * links.shape[-1])) // 2)])
    return np.asarray(links / np.sqrt(1 + links**2 @ (stages[:, None] == stages)))


class Polynomial:
    """A least-squares fit in several variables."""

    def __init__(self, points: Array, values: Array, weight: Array) -> None:
        count = points.shape[1]
        self.centre = np.average(points, 0, weight)
        self.spread = np.sqrt(np.average((points - self.centre) ** 2, 0, weight)) + 1e-9
        self.degree = _DEGREES[count]
        self.factors = np.array(list(itertools.combinations_with_replacement(range(count + 1), self.degree))).T
        features = self._features(points) * weight[:, None]
        unit = 1 / np.linalg.norm(features, axis=0).clip(1e-300)
        self.coefficients = unit[:, None] * np.linalg.lstsq(features * unit, values * weight[:, None], rcond=1e-10)[0]

    def _features(self, points: Array) -> Array:
        scaled = np.ones((points.shape[1] + 1, len(points)))
        scaled[1:] = ((points - self.centre) / self.spread).T
        return np.asarray(scaled[self.factors].prod(0).T)

    def __call__(self, points: Array) -> Array:
        return self._features(points) @ self.coefficients


@dataclass(frozen=True)
class Quadratic:
    """The surrogate at each chain's links: level + pull'w - ½ Σ_k (t_k ∘ w)' G_k (t_k ∘ w)."""

    slopes: Array  # t, shaped (chains, stage, stage of the index)
    pull: Array
    level: Array


class Surrogate:
    def __init__(self, space: Space, weights: Array, links: Array, anchors: Array, trust: Array) -> None:
        """Around the reference `weights` and `links`. It is accurate near the `anchors`, as far as `trust` weighs each."""
        self.expansion = Expansion(space, weights, links)
        self.gram, self.stages = self.expansion.gram, space.design.stages
        self.stage_of = np.array([*(group.stage for group in space.groups for _ in range(group.size)), 0])
        self.polynomials: list[Polynomial] = []
        if len(links):
            order = np.argsort(np.abs(anchors).max(1))  # like with like, since the worst matrix sets the nodes
            parts = list(in_order(self._constants, np.array_split(anchors[order], len(anchors) // 64)))
            for stage, values in enumerate(zip(*parts), 1):
                points = _coordinates(anchors[order])[:, : len(correlation.pairs(stage + 1))]
                self.polynomials.append(Polynomial(points, np.concatenate(values), trust[order]))

    def _constants(self, links: Array) -> list[Array]:
        """t and u of each stage after the first, at each of these links."""
        matrices = correlation.matrix(correlation.from_links(links))
        mixes, found = [np.tile([0.0, 1.0], (len(links), 1))], []
        for typical in self.expansion.typical[1:]:
            ones = np.ones(len(typical.probit))
            lines = np.concatenate([[ones], typical.indices])
            indices = [mix @ lines[: mix.shape[1]] for mix in mixes]
            step = Step(matrices, indices)
            mixes.append(step.fit(typical.probit, lines, ones))
            own = mixes[-1] @ lines
            probits = step.probit(own)
            nudged = [step.probit(own, [index + 0.02 * (i == j) for i, index in enumerate(indices)]) for j in range(len(indices))]
            slopes = [(moved - probits)[:, :_TYPICAL_ROWS].mean(1, keepdims=True) / 0.02 for moved in (*nudged, step.probit(own + 0.02))]
            rest = probits - sum(slope * index for slope, index in zip(slopes, (*indices, own)))
            functions = basis(typical.indices)
            unit = 1 / np.linalg.norm(functions, axis=1).clip(1e-9)
            found.append(np.concatenate([*slopes, rest @ np.linalg.pinv(functions * unit[:, None], rcond=1e-5) * unit], 1))
        return found

    def at(self, links: Array) -> Quadratic:
        expansion, count = self.expansion, len(links)
        slopes = np.tile(np.eye(self.stages), (count, 1, 1))
        if not self.polynomials:
            return Quadratic(slopes, np.tile(expansion.pull.sum(0), (count, 1)), np.zeros(count))
        pull, level, points = np.tile(expansion.pull[0], (count, 1)), np.zeros(count), _coordinates(links)
        for stage, polynomial in enumerate(self.polynomials, 1):
            constants = polynomial(points[:, : len(polynomial.centre)])
            slopes[:, stage, : stage + 1], offsets = constants[:, : stage + 1], constants[:, stage + 1 :]
            pull += slopes[:, stage].take(self.stage_of, 1) * (expansion.pull[stage] - offsets @ expansion.cross[stage].T)
            level += ((expansion.basis_pull[stage] - 0.5 * offsets @ expansion.basis_gram[stage]) * offsets).sum(1)
        return Quadratic(slopes, pull, level)

    def spread(self, quadratic: Quadratic) -> Array:
        """t for each weight, shaped (stage, chains, weights)."""
        return quadratic.slopes.swapaxes(0, 1).take(self.stage_of, 2)

    def value(self, links: Array, weights: Array) -> Array:
        quadratic = self.at(links)
        moved = self.spread(quadratic)[..., :-1] * weights
        curved = (moved @ self.gram[:, :-1, :-1] * moved).sum((0, 2))
        return quadratic.level + (quadratic.pull[:, :-1] * weights).sum(1) - 0.5 * curved
