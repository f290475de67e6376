"""This module implements the alternating algorithm of Lyu and Fu.

Gradient steps move the curves f so that each view's embedding B f(x) approaches a common target,
the slack variable U. Then U and every B are solved for. One skorch epoch makes one such update.

The values f(x) are called the undistorted columns, and the mismatch is the mean over the rows of
``|U - B f(x)|²``, summed over the views.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import orthogonal_procrustes, polar
from torch import Tensor

from ..._math.cca import LinearCCA
from ..._math.gaussian import MIN_RIDGE, FullGaussian, choose_ridge, estimate_by_em
from ..._math.linalg import view_slices
from ..training import MultiviewNet

MANY_COLUMNS_PER_ROW = 0.25  # columns per row, beyond which B is regularised
EM_STEPS = 10  # steps of EM for the missing values, per update of the slack variable
PATIENCE = 3  # the epochs over which the gain is measured to test convergence
MAX_MOMENTUM = 0.9  # the cap on the slack variable's momentum
NEGLIGIBLE_LOSS = 1e-5  # added to the loss in the test of convergence, for a loss near 0
WARM_UP_SHARE = 0.2  # the fraction of an epoch's steps in which the learning rate rises
# A fit has diverged if its mismatch with the slack variable exceeds this per view and component.
# An embedding of zeros has a mismatch of 1.
DIVERGED_MISMATCH = 10.0
# A fit has also diverged if its loss stays above twice the starting loss plus this per component.
DIVERGED_MARGIN = 0.1
# The limit on the mismatch allows for a change of this size in f, which starts with unit variance.
TOLERATED_CHANGE = 0.1


def ridge_for(columns_per_row: float) -> float:
    """Return the ridge penalty on B, which grows once the columns are many for the rows."""
    return MIN_RIDGE + max(columns_per_row - MANY_COLUMNS_PER_ROW, 0)


class Slack(NamedTuple):
    """Hold the slack variable U, and what is solved for along with it."""

    weights: np.ndarray  # (n_columns, n_components): every view's B, for the centred f
    mean: np.ndarray  # (n_columns,): the mean of f
    centred: np.ndarray  # (n_rows, n_columns): f less its mean, with missing values imputed
    target: np.ndarray  # (n_rows, n_components): U, which is centred and white


class SlackSolver:
    """Minimise the sum over views of ``|U - B f(x)|²`` over U and every B at once."""

    def __init__(self, widths: Sequence[int], n_components: int, shares: np.ndarray) -> None:
        """Take each view's number of columns as `widths`, and row weights of sum 1 as `shares`."""
        self.widths, self.spans, self.n_components = widths, view_slices(widths), n_components
        self.shares, self.n_rows = shares, 1 / (shares @ shares)  # Kish's effective sample size
        self.columns_per_row = sum(widths) / self.n_rows
        self.ridge = ridge_for(self.columns_per_row)
        self._correlation = np.eye(sum(widths))

    def moments(self, undistorted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Estimate the columns' means, standard deviations and correlations.

        Missing values are handled by EM. A constant column gets a standard deviation of 1.
        """
        rough_mean, rough_scale = np.nanmean(undistorted, axis=0), np.nanstd(undistorted, axis=0)
        varies = np.nanmax(undistorted, axis=0) > np.nanmin(undistorted, axis=0)
        rough_scale = np.where(varies, rough_scale, 1.0)
        has_gaps = np.isnan(undistorted).any()
        ridge = self._gap_ridge() if has_gaps else 0.0
        # EM goes on from its last result, since f changes little between calls.
        mean, covariance = estimate_by_em(
            (undistorted - rough_mean) / rough_scale,
            ridge,
            self._correlation,
            EM_STEPS,
            self.shares,
        )
        scale = np.where(varies, np.sqrt(np.diag(covariance)), 1.0)
        self._correlation = covariance * np.outer(varies / scale, varies / scale)
        return rough_mean + rough_scale * mean, rough_scale * scale, self._correlation

    def _gap_ridge(self) -> float:
        """Return the ridge on the correlations from which missing values are imputed.

        It fades out when the rows are many, because EM feeds a ridge back into its estimate, which
        weakens nearly exact relations.
        """
        fade = min(self.columns_per_row / MANY_COLUMNS_PER_ROW, 1.0) ** 2
        return fade * choose_ridge(self._correlation, self.n_rows)

    def weights(self, correlation: np.ndarray) -> np.ndarray:
        """Return the stacked B for standardised columns by linear CCA, in order of strength."""
        cca = LinearCCA.from_covariance(correlation, 1.0, self.widths)
        return cca.least_squares_weights(self.n_components, self.ridge)

    def solve(self, undistorted: np.ndarray, previous_weights: np.ndarray) -> Slack:
        """Return the best U and B for these columns, rotated to match the previous B.

        Missing values are first filled with their Gaussian conditional means.
        """
        mean, scale, correlation = self.moments(undistorted)
        standardised = (undistorted - mean) / scale
        if np.isnan(standardised).any():
            standardised = FullGaussian(correlation, self._gap_ridge()).fill(standardised)
        weights = self.weights(correlation)
        if previous_weights.any():
            # The solution is free to rotate, and Adam's moments belong to the last rotation.
            weights = weights @ orthogonal_procrustes(weights, previous_weights * scale[:, None])[0]
        total, roots = standardised @ weights, np.sqrt(self.shares)[:, None]
        target = polar(roots * (total - self.shares @ total))[0] / roots
        return Slack(weights / scale[:, None], mean, standardised * scale, target)


class Alternation:
    """Hold the training rows and the slack variable, compute the losses, and update the slack.

    Its tensors are transposed: their last axis runs over the rows of the data.
    """

    def __init__(
        self,
        rows: Tensor,
        solver: SlackSolver,
        reconstruction_weight: float,
        rng: np.random.Generator,
    ) -> None:
        self.gaps = rows.isnan() if rows.isnan().any() else None
        self.rows, self.solver, self.rng = rows.nan_to_num(), solver, rng
        self.reconstruction_weight = reconstruction_weight
        self.weights = rows.new_tensor(solver.shares * len(solver.shares))
        self.target, self.filled = rows.new_empty(0), rows.new_empty(0)
        self._previous: tuple[float, Tensor, Tensor] | None = None
        self._streak = 0
        # This mask, (n_views, 1, n_columns), gives each view its own columns of the stacked B.
        self.membership = rows.new_zeros(len(solver.spans), 1, len(rows))
        for view, span in enumerate(solver.spans):
            self.membership[view, 0, span] = 1

    def batches(self, batch_size: int) -> Iterator[Tensor | slice]:
        """Yield batches of row indices without end, or all rows each time if one batch holds them.

        The batches have one size, so leftover rows wait for a later shuffle.
        """
        n_rows = self.rows.shape[1]
        while batch_size >= n_rows:
            yield slice(None)
        while True:
            order = torch.from_numpy(self.rng.permutation(n_rows)).to(self.rows.device)
            yield from order[: n_rows - n_rows % batch_size].view(-1, batch_size)

    def losses(self, module: Any, batch: Tensor | slice) -> tuple[Tensor, Tensor]:
        """Return the mismatch with the slack variable, and the whole objective, as means over rows.

        The whole objective adds the decoders' reconstruction error, times `reconstruction_weight`.
        """
        rows = self.rows[:, batch]
        undistorted = module.curves.encoders(rows)
        errors = module.curves.decoders(undistorted) - rows
        if self.gaps is not None:
            errors = errors.masked_fill(self.gaps[:, batch], 0)
            undistorted = torch.where(self.gaps[:, batch], self.filled[:, batch], undistorted)
        embeddings = (self.membership * module.weights.T) @ undistorted
        shares = self.weights[batch] / rows.shape[1]
        mismatch = ((embeddings - self.target[:, batch]).square() @ shares).sum()
        errors = (errors.square() @ shares).sum()
        return mismatch, mismatch.add(errors, alpha=self.reconstruction_weight)

    @torch.no_grad()
    def undistorted(self, module: Any) -> np.ndarray:
        """Return f(x) for all rows, (n_rows, n_columns), with NaN in the missing cells."""
        values = module.curves.encoders(self.rows)
        if self.gaps is not None:
            values.masked_fill_(self.gaps, torch.nan)
        return values.T.cpu().numpy()

    @torch.no_grad()
    def update_slack(self, module: Any) -> Tensor:
        """Centre f, update B, the slack variable and the imputed values, and return the loss."""
        slack = self.solver.solve(self.undistorted(module), module.weights.detach().cpu().numpy())
        weights, mean, centred, target = map(self.rows.new_tensor, slack)
        module.weights.copy_(weights)
        module.curves.encoders.output_bias -= mean[:, None]
        decoders = module.curves.decoders
        decoders.first_bias += decoders.first_weight * mean[:, None]
        self.target = target.T.contiguous()
        if self.gaps is not None:
            self.filled = centred.T.contiguous()
        loss = self.losses(module, slice(None))[1]
        self._apply_momentum(float(loss))
        return loss

    def _apply_momentum(self, loss: float) -> None:
        """Extrapolate the slack variable and the imputed values with Nesterov's momentum.

        The slack variable is an average of the current embeddings, so without momentum it slows
        them down. The momentum grows up to `MAX_MOMENTUM`, and starts again from 0 whenever the
        loss rises.
        """
        previous, self._previous = self._previous, (loss, self.target, self.filled)
        if previous is None or loss > previous[0]:
            self._streak = 0
            return
        self._streak += 1
        momentum = min(self._streak / (self._streak + 2), MAX_MOMENTUM)
        self.target = self.target + momentum * (self.target - previous[1])
        self.filled = self.filled + momentum * (self.filled - previous[2])


class ReluNet(MultiviewNet):
    """This net trains the ReLU network.

    An epoch takes `inner_iter` Adam steps toward the slack variable, and then updates that
    variable.
    """

    divergence_advice = "Lower `learning_rate`; its default is 0.001."
    unsaved = ("alternation",)

    def __init__(
        self,
        *args: Any,
        alternation: Alternation,
        starting_loss: float,
        inner_iter: int,
        tol: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.alternation, self.inner_iter, self.tol = alternation, inner_iter, tol
        self.starting_loss = starting_loss
        self.n_frozen = 0  # the last epoch in which a callback kept the curves frozen

    @torch.enable_grad()
    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        """Take one epoch's Adam steps, unless the curves are frozen, and update the slack variable.

        Raise a ValueError if the mismatch has diverged.
        """
        # The slack update rescales whatever it is given, so it would hide a finite divergence.
        # Nearly redundant columns have a large B, which magnifies even sound steps.
        weights = self.module_.weights.detach()
        limit = DIVERGED_MISMATCH * len(self.module_.widths) * weights.shape[1]
        limit += float((TOLERATED_CHANGE * weights).square().sum())
        mismatch = 0.0 if self.is_frozen() else self._run_adam()
        if not mismatch <= limit:
            raise ValueError(
                f"The loss became non-finite or diverged (to {mismatch:.3g}) in iteration "
                f"{len(self.history)}. {self.divergence_advice}"
            )
        return {"loss": self.alternation.update_slack(self.module_), "y_pred": None}

    def _run_adam(self) -> float:
        """Take one epoch's Adam steps, and return the mean mismatch with the slack variable.

        The mismatch is measured before each step and after the last.
        """
        group, module = self.optimizer_.param_groups[0], self.module_
        peak_rate, named_parameters = group["lr"], list(module.named_parameters())
        batches, mismatches = self.alternation.batches(self.batch_size), []
        for share, batch in zip(rate_shares(self.inner_iter), batches, strict=False):
            mismatch, loss = self.alternation.losses(module, batch)
            self.optimizer_.zero_grad()
            loss.backward()
            self.notify(
                "on_grad_computed", named_parameters=named_parameters, batch=None, training=True
            )
            group["lr"] = peak_rate * share
            self.optimizer_.step()
            mismatches.append(mismatch.detach())
        group["lr"] = peak_rate  # restored, since a scheduler among the callbacks may go on from it
        with torch.no_grad():
            mismatches.append(self.alternation.losses(module, next(batches))[0])
        return float(torch.stack(mismatches).mean())

    def has_converged(self) -> bool:
        """Say whether the last `PATIENCE` epochs gained less than `tol` of the loss, on average.

        Only the epochs since the curves were last frozen count, and a `tol` of 0 never converges.
        Raise a ValueError if the loss has stayed far above its starting value.
        """
        if self.is_frozen():
            self.n_frozen = len(self.history)
        losses = self.history[:, "train_loss"][self.n_frozen :]
        if len(losses) <= PATIENCE:
            return False
        if min(losses) > 2 * self.starting_loss + DIVERGED_MARGIN * self.module_.weights.shape[1]:
            raise ValueError(
                f"The loss diverged: it rose from {self.starting_loss:.3g} to {losses[-1]:.3g} "
                f"in {len(losses)} iterations. {self.divergence_advice}"
            )
        before, now = min(losses[:-PATIENCE]), min(losses[-PATIENCE:])
        return self.tol > 0 and before - now < PATIENCE * self.tol * (before + NEGLIGIBLE_LOSS)


def rate_shares(n_steps: int) -> list[float]:
    """Return each step's learning rate within an epoch, as a fraction of the peak rate.

    The rate rises and then falls, so that f has settled by each update of the slack variable.
    """
    progress = (np.arange(n_steps) + 0.5) / n_steps
    return np.minimum(progress / WARM_UP_SHARE, (1 - progress) / (1 - WARM_UP_SHARE)).tolist()
