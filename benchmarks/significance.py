"""How often component_significance calls a component real at the 5% level, on simulated tables."""

import argparse
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from _common import show, skewed, with_gaps
from scipy.signal import lfilter
from tqdm import trange

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca.inspection import component_significance

LEVEL = 0.05
WIDTH = 3
ROWS = 300
SERIES_ROWS = 600
PERSISTENCE = 0.9
GROUP_SIZES = np.tile([2, 4, 6, 10, 15, 23], 5)
GROUPS = np.repeat(np.arange(len(GROUP_SIZES)), GROUP_SIZES)
ESTIMATORS = {"PostNonlinearCCA": PostNonlinearCCA, "GradKCCA": GradKCCA}


class Case(NamedTuple):
    """The last of `n_components` is the one counted."""

    draw: Callable[[np.random.Generator], np.ndarray]
    n_components: int = 1
    options: dict[str, Any] | None = None  # of the test
    params: dict[str, Any] | None = None  # of PostNonlinearCCA


def observe(sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotate each view's sources (2, n_rows, WIDTH), and make every column skewed."""
    rotations = np.linalg.qr(rng.standard_normal((2, WIDTH, WIDTH))).Q
    return np.exp(0.7 * np.hstack(sources @ rotations))


def related(correlation: float) -> Callable[[np.random.Generator], np.ndarray]:
    def draw(rng: np.random.Generator) -> np.ndarray:
        sources = rng.standard_normal((2, ROWS, WIDTH))
        noise = np.sqrt(1 - correlation**2) * sources[1, :, 0]
        sources[1, :, 0] = correlation * sources[0, :, 0] + noise
        return observe(sources, rng)

    return draw


def autocorrelated(rng: np.random.Generator) -> np.ndarray:
    shocks = np.sqrt(1 - PERSISTENCE**2) * rng.standard_normal((2, SERIES_ROWS + 100, WIDTH))
    return observe(lfilter([1], [1, -PERSISTENCE], shocks, axis=1)[:, 100:], rng)


def repeated(rng: np.random.Generator) -> np.ndarray:
    subjects = rng.standard_normal((2, len(GROUP_SIZES), WIDTH))[:, GROUPS]
    return observe(0.9 * subjects + 0.44 * rng.standard_normal(subjects.shape), rng)


def gappy(rng: np.random.Generator) -> np.ndarray:
    """Independent views whose gaps fall in the same rows; a tenth of the rows lack a view."""
    X = related(0)(rng)
    X[:100, [0, 1, 3, 4]] = np.nan
    X[100:115, :WIDTH] = X[115:130, WIDTH:] = np.nan
    return X


def copied(rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(related(0)(rng).repeat(2, axis=0))


def bent_factor(rng: np.random.Generator) -> np.ndarray:
    return skewed(rng.standard_normal((400, 1)) + 0.4 * rng.standard_normal((400, 16)))


def drifting(rng: np.random.Generator) -> np.ndarray:
    """Every column has a random walk of its own, with a tenth of the noise's variance."""
    noise, steps = rng.standard_normal((2, SERIES_ROWS, 20))
    return skewed(noise + 0.03 * steps.cumsum(axis=0))


def wide_and_gappy(rng: np.random.Generator) -> np.ndarray:
    return with_gaps(rng.standard_normal((60, 600)), 0.5, int(rng.integers(2**31)))


def confounded(rng: np.random.Generator) -> np.ndarray:
    """Age, which acts through a curve, and a batch number come after the views."""
    age, batch = rng.uniform(-2, 2, (ROWS, 1)), rng.integers(8, size=ROWS)
    effects = np.tanh(age) * rng.standard_normal(8) + 0.5 * rng.standard_normal((8, 8))[batch]
    return np.c_[skewed((effects + rng.standard_normal((ROWS, 8))) / 2), age, batch]


def one_pair_of_four(rng: np.random.Generator) -> np.ndarray:
    return np.c_[related(0.8)(rng), related(0)(rng)]


CASES = {
    "independent": Case(related(0)),
    "series": Case(autocorrelated),
    "copies": Case(copied),
    "subjects": Case(repeated, 1, {"groups": GROUPS}),
    "gaps": Case(gappy),
    "drift": Case(drifting),
    "wide gaps": Case(wide_and_gappy),
    "covariates": Case(confounded, params={"covariates": [8, 9]}),
    "beyond one pair": Case(one_pair_of_four, 2, params={"views": 4}),
    "beyond 0.8": Case(related(0.8), 2),
    "beyond a bent factor": Case(bent_factor, 2),
    "power at 0.5": Case(related(0.5)),
    "power at 0.3": Case(related(0.3)),
}


def share_called_real(estimator: Callable, case: Case, n_tables: int, label: str) -> str:
    count = 0
    for seed in trange(n_tables, desc=label, leave=False, disable=None):
        X = case.draw(np.random.default_rng(seed))
        model = estimator(case.n_components, **{"views": 2} | (case.params or {}))
        options = case.options or {}
        result = component_significance(model, X, n_permutations=199, random_state=seed, **options)
        count += result.pvalues[-1] <= LEVEL
    return f"{count / n_tables:.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200, help="per case")
    parser.add_argument("--cases", nargs="+", choices=CASES)
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    rows = []
    for case in arguments.cases or CASES:
        rows.append([case])
        for name in arguments.estimators:
            skipped = name == "GradKCCA" and (
                "gaps" in case or CASES[case].params
            )  # it refuses those
            job = ESTIMATORS[name], CASES[case], arguments.tables, f"{case}, {name}"
            rows[-1].append("-" if skipped else share_called_real(*job))
    show(f"Called real, of {arguments.tables} tables", ["case", *arguments.estimators], rows)


if __name__ == "__main__":
    main()
