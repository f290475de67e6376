"""The paper's alternation, with one skorch epoch per update of the slack variable."""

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
EM_STEPS = 10
PATIENCE = 3
MAX_MOMENTUM = 0.9
NEGLIGIBLE_LOSS = 1e-5
WARM_UP_SHARE = 0.2
DIVERGED_MISMATCH = 10.0  # per view and component; an embedding of zeros has 1
WRECKED_MARGIN = 0.1  # per component, beyond twice the starting loss
HARMLESS_WOBBLE = 0.1  # of f, which starts with deviation 1


def ridge_for(columns_per_row: float) -> float:
    return MIN_RIDGE + max(columns_per_row - MANY_COLUMNS_PER_ROW, 0)


class Slack(NamedTuple):
    weights: np.ndarray  # (n_columns, n_components): every view's B, for the centred f
    mean: np.ndarray  # (n_columns,), of f
    centred: np.ndarray  # (n_rows, n_columns): f less its mean, with the gaps filled
    target: np.ndarray  # (n_rows, n_components): U, which is centred and white


class SlackSolver:
    """Minimises the sum over views of ``|U - B f(x)|²`` over U and every B at once."""

    def __init__(self, widths: Sequence[int], n_components: int, shares: np.ndarray) -> None:
        self.widths, self.spans, self.n_components = widths, view_slices(widths), n_components
        self.shares, self.n_rows = shares, 1 / (shares @ shares)  # Kish's effective number
        self.columns_per_row = sum(widths) / self.n_rows
        self.ridge = ridge_for(self.columns_per_row)
        self._correlation = np.eye(sum(widths))

    def moments(self, undistorted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns' means, deviations (1 if constant) and correlations, allowing for gaps."""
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
        """Faded out when rows abound: EM feeds a ridge back, which blurs near-exact relations."""
        fade = min(self.columns_per_row / MANY_COLUMNS_PER_ROW, 1.0) ** 2
        return fade * choose_ridge(self._correlation, self.n_rows)

    def weights(self, correlation: np.ndarray) -> np.ndarray:
        """The stacked B for standardised columns, strongest component first: linear CCA."""
        cca = LinearCCA.from_covariance(correlation, 1.0, self.widths)
        return cca.least_squares_weights(self.n_components, self.ridge)

    def solve(self, undistorted: np.ndarray, previous_weights: np.ndarray) -> Slack:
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
    """The training rows and the slack variable, laid out with one column per row of the data."""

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
        # (n_views, 1, n_columns), to give each view its own columns of the stacked B.
        self.membership = rows.new_zeros(len(solver.spans), 1, len(rows))
        for view, span in enumerate(solver.spans):
            self.membership[view, 0, span] = 1

    def batches(self, batch_size: int) -> Iterator[Tensor | slice]:
        """Batches without end, all of one size: rows left over wait for a later shuffle."""
        n_rows = self.rows.shape[1]
        while batch_size >= n_rows:
            yield slice(None)
        while True:
            order = torch.from_numpy(self.rng.permutation(n_rows)).to(self.rows.device)
            yield from order[: n_rows - n_rows % batch_size].view(-1, batch_size)

    def losses(self, module: Any, batch: Tensor | slice) -> tuple[Tensor, Tensor]:
        """The mismatch with the slack variable, and the whole objective, per row."""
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
        """f of every row, (n_rows, n_columns), with NaN in the gaps."""
        values = module.curves.encoders(self.rows)
        if self.gaps is not None:
            values.masked_fill_(self.gaps, torch.nan)
        return values.T.cpu().numpy()

    @torch.no_grad()
    def update_slack(self, module: Any) -> Tensor:
        """Centre f; set B, the slack variable and the values in the gaps; return the loss."""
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
        self._look_ahead(float(loss))
        return loss

    def _look_ahead(self, loss: float) -> None:
        """Nesterov's momentum, which starts again whenever the loss rises.

        The slack variable is an average of the present embeddings, so it holds them back.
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
    """An epoch is `inner_iter` Adam steps toward the slack variable, and then its update."""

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
        self.n_held = 0  # epochs up to the last in which a callback held the curves

    @torch.enable_grad()
    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        # The slack update rescales whatever it is given, so it would hide a finite divergence.
        # Nearly redundant columns have a large B, which magnifies even sound steps.
        weights = self.module_.weights.detach()
        limit = DIVERGED_MISMATCH * len(self.module_.widths) * weights.shape[1]
        limit += float((HARMLESS_WOBBLE * weights).square().sum())
        mismatch = 0.0 if self.is_held() else self._run_adam()
        if not mismatch <= limit:
            raise ValueError(
                f"The loss became non-finite or diverged (to {mismatch:.3g}) in iteration "
                f"{len(self.history)}. {self.divergence_advice}"
            )
        return {"loss": self.alternation.update_slack(self.module_), "y_pred": None}

    def _run_adam(self) -> float:
        """Return the mean mismatch, from before each step and after the last."""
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
        group["lr"] = peak_rate  # which a scheduler among the callbacks may change
        with torch.no_grad():
            mismatches.append(self.alternation.losses(module, next(batches))[0])
        return float(torch.stack(mismatches).mean())

    def has_converged(self) -> bool:
        """Whether the last few epochs gained less than the share `tol` of the loss each."""
        if self.is_held():
            self.n_held = len(self.history)
        losses = self.history[:, "train_loss"][self.n_held :]
        if len(losses) <= PATIENCE:
            return False
        if min(losses) > 2 * self.starting_loss + WRECKED_MARGIN * self.module_.weights.shape[1]:
            raise ValueError(
                f"The loss diverged: it rose from {self.starting_loss:.3g} to {losses[-1]:.3g} "
                f"in {len(losses)} iterations. {self.divergence_advice}"
            )
        before, now = min(losses[:-PATIENCE]), min(losses[-PATIENCE:])
        return self.tol > 0 and before - now < PATIENCE * self.tol * (before + NEGLIGIBLE_LOSS)


def rate_shares(n_steps: int) -> list[float]:
    """The rate rises and falls within an epoch, so that each slack update sees a settled f."""
    progress = (np.arange(n_steps) + 0.5) / n_steps
    return np.minimum(progress / WARM_UP_SHARE, (1 - progress) / (1 - WARM_UP_SHARE)).tolist()
