"""The skorch loop that trains both networks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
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

from .._io.rows import Rows
from .._runtime import Tick, progress_bar
from .callbacks import warn_cannot_act
from .network import PostNonlinearModule


class MultiviewNet(NeuralNet):
    """A net whose rows are one batch, since skorch's loader would cost more than the steps.

    A network supplies `has_converged` and its training step.
    """

    divergence_advice = "Raise `smoothing` or `shrinkage`."
    unsaved: tuple[str, ...] = ()  # what holds training data, which a checkpoint leaves out

    def has_converged(self) -> bool:
        raise NotImplementedError

    def is_held(self) -> bool:
        """Whether a callback keeps the curves still, which it may stop doing later."""
        is_frozen = not any(each.requires_grad for each in self.module_.curves.parameters())
        return is_frozen or not self.optimizer_.param_groups[0]["lr"]

    def plain_history(self) -> list[dict[str, Any]]:
        return _without_tensors(self.history.to_list())

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        weights = [("weights", self.module_.weights)]
        for _, each in self.callbacks_:
            is_mapper = isinstance(each, ParamMapper) and not isinstance(each, Unfreezer)
            if is_mapper and list(each.filter_parameters(each.patterns, weights)):
                warn_cannot_act(each, "'weights' is always solved for; only 'curves.*' can be set")

    def __getstate__(self) -> dict[str, Any]:
        bare = object.__new__(type(self))
        bare.__dict__.update(self.__dict__, **dict.fromkeys(self.unsaved))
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
        """The views' centred embeddings. A gap counts as its column's mean.

        Columns after the views' are the covariates' basis, which is regressed out.
        """
        n_columns = sum(self.module_.widths)
        undistorted, basis = self.module_.curves(x[:, :n_columns]), x[:, n_columns:]
        centred = (undistorted - undistorted.nanmean(0)).nan_to_num()
        if basis.numel():
            centred = centred - basis @ (torch.linalg.pinv(basis) @ centred)
        return self.module_.project(centred)

    @torch.no_grad()
    def validation_step(self, batch: tuple[Tensor, None], **fit_params: Any) -> dict[str, Any]:
        """The share of the embeddings' variance on which the views disagree."""
        embeddings = self.infer(batch[0])
        disagreement = (embeddings - embeddings.mean(0)).square().sum((0, 1))
        loss = (disagreement / embeddings.square().sum((0, 1))).mean()
        return {"loss": loss, "y_pred": embeddings}


def _without_tensors(record: Any) -> Any:
    if isinstance(record, dict):
        return {key: _without_tensors(value) for key, value in record.items()}
    if isinstance(record, list):
        return list(map(_without_tensors, record))
    return record.tolist() if isinstance(record, Tensor) else record


class _Converged(Exception):
    pass


class _Monitor(Callback):
    """Runs after the user's callbacks, so that they see the last epoch too."""

    def __init__(self, tick: Tick) -> None:
        self.tick = tick

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Callback, ()  # a checkpoint has no progress bar

    def on_batch_end(self, net: MultiviewNet, training: bool = True, **step: Any) -> None:
        if training and not np.isfinite(step["loss"].item()):
            raise ValueError(
                f"The loss became non-finite in iteration {len(net.history)}. "
                + net.divergence_advice
            )

    def on_epoch_end(self, net: MultiviewNet, **kwargs: Any) -> None:
        self.tick()
        if net.has_converged():
            raise _Converged


@dataclass
class TrainingLoop:
    """The estimator's settings for the loop. One skorch epoch is one iteration."""

    max_iter: int
    tol: float
    callbacks: list[Any]
    device: torch.device
    verbose: int
    training_rows: Rows  # a sample, for callbacks to score
    validation_rows: Rows | None

    def run(
        self,
        net_class: type[MultiviewNet],
        module: PostNonlinearModule,
        **net_params: Any,
    ) -> tuple[Any, bool]:
        """Train the module in place; return the net, and whether it stopped in time."""
        training, validation = (
            None if rows is None else torch.tensor(_with_covariates(rows), device=self.device)
            for rows in (self.training_rows, self.validation_rows)
        )
        with progress_bar(self.verbose, "Training", self.max_iter) as tick:
            net = net_class(
                module,
                criterion=torch.nn.MSELoss,
                max_epochs=self.max_iter,
                callbacks=[*self.callbacks, ("fit_monitor", _Monitor(tick))],
                device=self.device,
                train_split=None,
                use_caching=False,
                verbose=self.verbose,
                **net_params,
            ).initialize()
            net.notify("on_train_begin", X=training, y=None)
            stopped = _fit_until_stopped(net, training, validation)
            net.notify("on_train_end", X=training, y=None)
        return net, stopped


def _with_covariates(rows: Rows) -> np.ndarray:
    return rows.cells if rows.covariates is None else np.hstack([rows.cells, rows.covariates])


def _fit_until_stopped(net: MultiviewNet, training: Any, validation: Any) -> bool:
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
    return net.is_held()


def resolve_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={name!r} is not available here ({str(error).splitlines()[0]}). "
            "Set device='cpu'."
        ) from error
    return device
