"""The mean of bent columns: ridge regressions, recalibrated and averaged by held-out precision.

One is straight on both sides, as spectra need. One gives each feature a curve, and one the target
too, which is the paper's model. With interactions, two more read kernel features as well, and get
the share of the mean that held-out rows clearly support.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from ..._math.interpolation import interpolate
from ..._utils.persistence import saved
from .evidence import Check
from .recalibration import Recalibration, garrote
from .ridge import Penalties, Ridge, Spectrum, Trial

Features = dict[str, np.ndarray]
Line = tuple[np.ndarray, np.ndarray]  # the knots and the values of a broken line per column

# The kinds of features that each reads, and whether it undistorts its targets.
STRAIGHT, CURVED = ("straight", "known"), ("straight", "scores", "curved", "known")
MODELS = ((STRAIGHT, False), (CURVED, False), (CURVED, True))
KERNEL = ("curved", "known", "kernel")
KERNEL_MODELS = ((KERNEL, False), (KERNEL, True))


class Sample(NamedTuple):
    """Some rows, as one set of curves reads them."""

    features: Features
    targets: np.ndarray  # as shares of their range; NaN in a gap
    undistorted: np.ndarray  # the targets, likewise
    bend: Line  # from the latter back to the former
    weights: np.ndarray
    units: np.ndarray

    def spectrum(self, reads: Sequence[str], rows: np.ndarray) -> Spectrum:
        n_kernel = self.features["kernel"].shape[1] if "kernel" in reads else 0
        return Spectrum(joined(self.features, reads, rows), self.weights[rows], n_kernel)

    @property
    def models(self) -> Sequence[tuple[tuple[str, ...], bool]]:
        return (*MODELS, *KERNEL_MODELS) if "kernel" in self.features else MODELS

    def targets_of(self, is_curved: bool) -> np.ndarray:
        return self.undistorted if is_curved else self.targets


@saved("Regression")
class Regression:
    """One of the `MODELS`. A mean is the sum of their predictions."""

    reads: Sequence[str]
    is_curved: bool
    ridge: Ridge
    knots: np.ndarray  # of its recalibration
    values: np.ndarray  # which hold its share of the mean

    def predict(self, features: Features, bend: Line) -> np.ndarray:
        predicted = self.ridge(joined(features, self.reads, slice(None)))
        predicted = interpolate(predicted, *bend) if self.is_curved else predicted
        return interpolate(predicted, self.knots, self.values)


def mean_of(regressions: Sequence[Regression], features: Features, bend: Line) -> np.ndarray:
    return np.sum([each.predict(features, bend) for each in regressions], axis=0)


class HeldOut(NamedTuple):
    """Some held-out rows of one fold, with each model's regressions on its training rows."""

    rows: np.ndarray
    sides: np.ndarray
    sample: Sample
    trials: list[Trial]

    @classmethod
    def of(cls, check: Check, sample: Sample) -> Self:
        train, test = check.split
        spectra = {reads: sample.spectrum(reads, train) for reads in dict(sample.models)}
        scores = {a: b.project(joined(sample.features, a, test)) for a, b in spectra.items()}
        trials = []
        for reads, is_curved in sample.models:
            targets = sample.targets_of(is_curved)
            path = spectra[reads].regress(targets[train])
            judged = np.where(check.columns, targets[test], np.nan)
            trials.append(Trial(path, scores[reads], judged, sample.weights[test]))
        return cls(test, check.sides, sample, trials)

    @property
    def targets(self) -> np.ndarray:
        """NaN in the columns that this fold does not judge."""
        return self.trials[0].targets

    def side(self, side: bool) -> "HeldOut":
        chosen = self.sides == side
        trials = [each.take(chosen) for each in self.trials]
        return HeldOut(self.rows[chosen], self.sides[chosen], self.sample, trials)

    def predict(self, model: int, penalties: Penalties) -> np.ndarray:
        predicted = penalties.predict(self.trials[model])
        return (
            interpolate(predicted, *self.sample.bend) if self.sample.models[model][1] else predicted
        )


class Tuning(NamedTuple):
    """All that held-out rows choose."""

    models: list[tuple[Penalties, Recalibration]]
    shares: np.ndarray  # (n_models, n_targets)

    @classmethod
    def of(cls, parts: Sequence[HeldOut]) -> Self:
        targets = np.vstack([each.targets for each in parts])
        weights = np.concatenate([each.sample.weights[each.rows] for each in parts])
        models, means = [], []
        for model in range(len(parts[0].trials)):
            penalties = Penalties.choose([each.trials[model] for each in parts])
            predicted = np.vstack([each.predict(model, penalties) for each in parts])
            line = Recalibration.fit(predicted, targets, weights)
            models.append((penalties, line))
            means.append(line(predicted))
        errors = np.split(np.nan_to_num(np.array(means) - targets), [len(MODELS)])
        precisions = [(weights @ np.abs(each) + 1e-100) ** -2.0 for each in errors]
        shares = [each / each.sum(axis=0) for each in precisions]
        if len(models) > len(MODELS):
            units = np.concatenate([each.sample.units[each.rows] for each in parts])
            mixed = (np.einsum("mrt,mt->rt", *each) for each in zip(errors, shares, strict=True))
            share = _supported_share(*mixed, weights=weights, units=units)
            shares = [(1 - share) * shares[0], share * shares[1]]
        return cls(models, np.vstack(shares))

    def predict(self, part: HeldOut) -> np.ndarray:
        models = enumerate(self.models)
        means = [line(part.predict(i, penalties)) for i, (penalties, line) in models]
        return np.einsum("mrt,mt->rt", means, self.shares)

    def solve(self, sample: Sample, rows: np.ndarray) -> list[Regression]:
        spectrum, regressions = cache(partial(sample.spectrum, rows=rows)), []
        for (reads, is_curved), (penalties, line), share in zip(sample.models, *self, strict=True):
            if not share.any():
                continue
            ridge = penalties.solve(spectrum(reads), sample.targets_of(is_curved)[rows])
            # Of a wide model these are the bulk.
            bend = (each.astype(np.float32) for each in (line.knots, line.values * share[:, None]))
            regressions.append(Regression(reads, is_curved, ridge, *bend))
        return regressions

    @property
    def keeps_up(self) -> np.ndarray:
        """(2, n_targets): the ends at which a target rises as the straight model does."""
        return self.models[0][1].keeps_up


def _supported_share(
    plain: np.ndarray, other: np.ndarray, *, weights: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Per target, that of the `other` errors in the best mix of the two, shrunk by its noise."""
    step = plain - other
    size = weights @ step**2 + 1e-300
    share = weights @ (plain * step) / size
    by_unit = csr_array((weights, (units, np.arange(len(units)))))
    variance = (((by_unit @ ((plain - share * step) * step)) / size) ** 2).sum(axis=0)
    return garrote(share, variance).clip(0, 1)


def cross_fitted(folds: Sequence[HeldOut], checks: Sequence[HeldOut]) -> list[np.ndarray]:
    """The rows and targets of `checks`, and their means as tuned by the other side of `folds`.

    Tuned on the rows that judge it, a small fit would have errors that are clearly too small.
    """
    found = []
    for side in False, True:
        others = [part for each in folds if len((part := each.side(not side)).rows)]
        tuning, parts = Tuning.of(others or folds), (each.side(side) for each in checks)
        found += [(part.rows, part.targets, tuning.predict(part)) for part in parts]
    return list(map(np.concatenate, zip(*found, strict=True)))


def joined(features: Features, reads: Sequence[str], rows: np.ndarray | slice) -> np.ndarray:
    return np.hstack([features[kind][rows] for kind in reads if kind in features])
