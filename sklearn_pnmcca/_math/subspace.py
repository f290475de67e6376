"""This module finds the CCA weights of a table whose covariance is too large to form.

It needs only products with the covariance, and each takes one pass over the table.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import block_diag, orth

from .cca import LinearCCA
from .gaussian import FactorGaussian
from .linalg import positive_eigenpairs, view_slices
from .sharing import Sharing, shared_weights

# The subspace grows at most `MAX_PASSES` times, and only while that lowers the sum of the log
# eigenvalues by `LEAST_GAIN`.
MAX_PASSES, LEAST_GAIN = 20, 1e-3

# A function of this type multiplies the covariance by a block-diagonal matrix of views' bases.
Times = Callable[[Sequence[np.ndarray]], np.ndarray]


class Subspace:
    """Hold an orthonormal basis for each view, and its image under the columns' covariance.

    A basis is (width, n_vectors), and its image is its product with the covariance, which `times`
    computes without forming that matrix. The bases start from the CCA `weights` and the leading
    principal `axes` of a sample of the rows, and grow by the residuals of the eigenproblem
    (Davidson's method).
    """

    def __init__(self, times: Times, axes: Sequence[np.ndarray], weights: np.ndarray) -> None:
        self.times, self.spans = times, view_slices([len(each) for each in axes])
        self.axes, self.start = axes, weights
        self.bases = self._bases_including(weights)
        self.images = self._split(times(self.bases), self.bases)

    def best_weights(self, sharing: Sharing, shrinkage: float) -> np.ndarray:
        """Grow the subspace until the loss levels off, and return the CCA weights within it.

        The loss is the sum of the log eigenvalues of a `LinearSolution`, and the subspace grows at
        most `MAX_PASSES` times. `sharing` says which views take part in each component, and
        `shrinkage` is the ridge.
        """
        loss = np.inf
        for _ in range(MAX_PASSES):
            bases, images = block_diag(*self.bases), np.hstack(self.images)
            sizes = [basis.shape[1] for basis in self.bases]
            cca = LinearCCA(bases.T @ images, sizes, np.ones(bases.shape[1]))
            solution = cca.solve(sharing.n_solved, shrinkage)
            previous, loss = loss, np.log(solution.eigenvalues).sum()
            if previous - loss < LEAST_GAIN:
                break
            self._extend(self._residuals(bases @ solution.weights, solution.eigenvalues, shrinkage))
        return bases @ shared_weights(cca, sharing, shrinkage, bases.T @ self.start)

    def gaussian(self, weights: np.ndarray, n_rows: float) -> FactorGaussian:
        """Return a factor model of the columns, by Nyström's approximation to their covariance.

        The approximation is exact on the principal axes and on the CCA `weights`.
        """
        kept = self._bases_including(weights)
        images = np.hstack(self._images_of(kept))
        variances, axes = positive_eigenpairs(block_diag(*kept).T @ images)
        return FactorGaussian.of(images @ (axes / np.sqrt(variances)), n_rows)

    def _bases_including(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return, for each view, an orthonormal basis of its principal axes and its `weights`."""
        views = zip(self.axes, self.spans, strict=True)
        return [orth(np.hstack([axes, weights[span]])) for axes, span in views]

    def _images_of(self, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the covariance times each view's vectors, which must lie in the subspace."""
        views = zip(self.images, self.bases, parts, strict=True)
        return [image @ (basis.T @ part) for image, basis, part in views]

    def _residuals(
        self, weights: np.ndarray, eigenvalues: np.ndarray, shrinkage: float
    ) -> list[np.ndarray]:
        """Return each view's residuals in the CCA eigenproblem of the whole covariance."""
        images = self._images_of([weights[span] for span in self.spans])
        total, agreement = np.sum(images, axis=0), len(images) - 1 - eigenvalues
        return [
            total[span] - own[span] - agreement * (own[span] + shrinkage * weights[span])
            for span, own in zip(self.spans, images, strict=True)
        ]

    def _extend(self, directions: Sequence[np.ndarray]) -> None:
        """Add the `directions` to each view's basis, and compute their images in one pass."""
        pairs = zip(self.bases, directions, strict=True)
        new = [np.linalg.qr(np.hstack(pair)).Q[:, pair[0].shape[1] :] for pair in pairs]
        self.bases = list(map(np.hstack, zip(self.bases, new, strict=True)))
        images = self._split(self.times(new), new)
        self.images = list(map(np.hstack, zip(self.images, images, strict=True)))

    @staticmethod
    def _split(images: np.ndarray, bases: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Split the columns of `images` into one array per view, as wide as that view's basis."""
        return [images[:, span] for span in view_slices([basis.shape[1] for basis in bases])]
