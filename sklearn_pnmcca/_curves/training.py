"""This module provides the skorch loop that trains both networks.

A network is a `PostNonlinearModule`: one curve f per column, and then one linear map per view. The
coefficients of those maps are the module's `weights`.
"""

from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch import NeuralNet
from skorch.callbacks import (
    Callback,
    EarlyStopping,
    EpochTimer,
    ParamMapper,
    PassthroughScoring,
    Unfreezer,
)
from torch import Tensor

from .._data.covariates import Adjustment
from .._io.rows import Rows
from .._utils.runtime import Tick, progress_bar, warn
from .callbacks import warn_cannot_act
from .network import PostNonlinearModule
from .spec import FitSpec

History = list[dict[str, Any]]


class _Converged(Exception):
    """This exception ends skorch's loop once the fit has converged."""


class MultiviewNet(NeuralNet):
    """This skorch net is the base class for training either network.

    It passes all rows as one batch, since skorch's loader would cost more than the steps. A
    subclass supplies `has_converged` and `train_step`.
    """

    divergence_advice = "Raise `smoothing` or `shrinkage`."
    unsaved: tuple[str, ...] = ()  # attributes with training data, which a checkpoint leaves out
    tick: Tick

    def has_converged(self) -> bool:
        """Say whether training can stop after the epoch that has just ended."""
        raise NotImplementedError

    def is_frozen(self) -> bool:
        """Say whether a callback has frozen the curves or set the learning rate to 0.

        The callback may release them in a later epoch.
        """
        is_frozen = not any(each.requires_grad for each in self.module_.curves.parameters())
        return is_frozen or not self.optimizer_.param_groups[0]["lr"]

    def plain_history(self) -> History:
        """Return the training history as plain lists and dicts, without tensors."""
        return _without_tensors(self.history.to_list())

    def notify(self, method_name: str, **arguments: Any) -> None:
        """Pass an event to the callbacks, and then stop the fit if it has diverged or converged.

        Convergence is checked only once every callback has seen the epoch. One epoch is one
        iteration.
        """
        super().notify(method_name, **arguments)
        is_step = method_name == "on_batch_end" and arguments["training"]
        if is_step and not arguments["loss"].isfinite():
            raise ValueError(
                f"The loss became non-finite in iteration {len(self.history)}. "
                + self.divergence_advice
            )
        if method_name == "on_epoch_end":
            self.tick()
            if self.has_converged():
                raise _Converged

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        """Warn of any callback that would set or freeze the linear maps, which are solved for."""
        weights = [("weights", self.module_.weights)]
        for _, each in self.callbacks_:
            is_mapper = isinstance(each, ParamMapper) and not isinstance(each, Unfreezer)
            if is_mapper and list(each.filter_parameters(each.patterns, weights)):
                warn_cannot_act(each, "'weights' is always solved for; only 'curves.*' can be set")

    def __getstate__(self) -> dict[str, Any]:
        bare = object.__new__(type(self))
        bare.__dict__.update(self.__dict__, **dict.fromkeys(["tick", *self.unsaved]))
        return NeuralNet.__getstate__(bare)

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [
            ("epoch_timer", EpochTimer()),
            ("train_loss", PassthroughScoring(name="train_loss", on_train=True)),
            ("valid_loss", PassthroughScoring(name="valid_loss")),
        ]

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> tuple[Any, Any]:
        return X, y

    def get_dataset(self, X: Any, y: Any = None) -> Tensor:
        return torch.as_tensor(X, dtype=torch.float64, device=self.device)

    def get_iterator(self, dataset: Tensor, training: bool = False) -> list[tuple[Tensor, None]]:
        return [(dataset, None)]

    def infer(self, x: Tensor, **fit_params: Any) -> Tensor:
        """Return the views' embeddings, less their mean and any covariates' effect in these rows.

        A missing value counts as its column's mean, given any covariates.
        """
        undistorted, rows = self.module_.split(x)
        fitted = Adjustment(rows).fitted(undistorted.detach().cpu().numpy())
        return self.module_.project((undistorted - undistorted.new_tensor(fitted)).nan_to_num())

    @torch.no_grad()
    def validation_step(self, batch: tuple[Tensor, None], **fit_params: Any) -> dict[str, Any]:
        """Score a batch by the fraction of the embeddings' variance that lies between the views.

        The fraction is averaged over the components.
        """
        embeddings, takes_part = self.infer(batch[0]), self.module_.takes_part
        mean = embeddings.sum(0) / takes_part.sum(0)
        disagreement = ((embeddings - mean) * takes_part).square().sum((0, 1))
        loss = (disagreement / embeddings.square().sum((0, 1))).mean()
        return {"loss": loss, "y_pred": embeddings}


def _without_tensors(record: Any) -> Any:
    """Return a copy of nested dicts and lists in which each tensor is a list or a number."""
    if isinstance(record, dict):
        return {key: _without_tensors(value) for key, value in record.items()}
    if isinstance(record, list):
        return list(map(_without_tensors, record))
    return record.tolist() if isinstance(record, Tensor) else record


def train(
    net_class: type[MultiviewNet],
    module: PostNonlinearModule,
    spec: FitSpec,
    shown: Rows,
    validation: Rows | None,
    **net_params: Any,
) -> Any:
    """Train the module in place, and return the net. Warn if it has not converged by `max_iter`.

    `shown` holds the training rows that callbacks may score, which may be a subset of them. The net
    gets the data that it learns from through `net_params`.
    """
    X, held_out = (
        None if rows is None else torch.tensor(_with_covariates(rows), device=spec.device)
        for rows in (shown, validation)
    )
    with progress_bar(spec.verbose, "Training", spec.max_iter) as tick:
        net = net_class(
            module,
            criterion=torch.nn.MSELoss,
            max_epochs=spec.max_iter,
            callbacks=spec.callbacks,
            device=spec.device,
            train_split=None,
            use_caching=False,
            verbose=spec.verbose,
            **net_params,
        ).initialize()
        net.tick = tick
        net.notify("on_train_begin", X=X, y=None)
        has_stopped = _fit_until_stopped(net, X, held_out)
        net.notify("on_train_end", X=X, y=None)
    if not has_stopped:
        warn(
            f"The fit was still improving after max_iter={spec.max_iter} iterations. "
            "Raise max_iter or tol.",
            ConvergenceWarning,
        )
    return net


def _with_covariates(rows: Rows) -> np.ndarray:
    """Return the rows as the module takes them: the views' columns, and then any covariates."""
    return rows.cells if rows.covariates is None else np.hstack([rows.cells, rows.covariates])


def _fit_until_stopped(net: MultiviewNet, training: Any, validation: Any) -> bool:
    """Run the epochs, and return False if they ran out while the fit was still improving.

    A fit whose curves are frozen at the end does not count as improving.
    """
    try:
        net.fit_loop(training, validation)  # NeuralNet.fit would swallow Ctrl-C
    except _Converged:
        return True
    except KeyboardInterrupt:
        # EarlyStopping ends a fit with the same exception as Ctrl-C.
        stoppers = [each for _, each in net.callbacks_ if isinstance(each, EarlyStopping)]
        if any(stopper.misses_ >= stopper.patience for stopper in stoppers):
            return True
        raise
    return net.is_frozen()
