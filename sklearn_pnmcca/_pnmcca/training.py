"""The skorch loop that trains both networks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, EpochTimer, PassthroughScoring
from torch import Tensor

from .._runtime import Tick, progress_bar
from .network import PostNonlinearModule


class MultiviewNet(NeuralNet):
    """A net that takes ready batches, since skorch's loader would cost more than the steps.

    A network supplies `has_converged` and its training step.
    """

    divergence_advice = "Raise `smoothing` or `shrinkage`."

    def has_converged(self) -> bool:
        raise NotImplementedError

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [
            ("epoch_timer", EpochTimer()),
            ("train_loss", PassthroughScoring(name="train_loss", on_train=True)),
            ("valid_loss", PassthroughScoring(name="valid_loss")),
        ]

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> tuple[Any, Any]:
        return X, y

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        return dataset

    @torch.no_grad()
    def validation_step(self, batch: tuple[Tensor, None], **fit_params: Any) -> dict[str, Any]:
        """The share of the embeddings' variance on which the views disagree."""
        undistorted = self.module_.curves(batch[0]).nan_to_num()  # a gap counts as the mean
        embeddings = self.module_.project(undistorted - undistorted.mean(0))
        disagreement = (embeddings - embeddings.mean(0)).square().sum((0, 1))
        loss = (disagreement / embeddings.square().sum((0, 1))).mean()
        return {"loss": loss, "y_pred": embeddings}


class _Converged(Exception):
    pass


class _Monitor(Callback):
    """Runs after the user's callbacks, so that they see the last epoch too."""

    def __init__(self, tick: Tick) -> None:
        self.tick = tick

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
    validation_rows: np.ndarray | None = None

    def run(
        self,
        net_class: type[MultiviewNet],
        module: PostNonlinearModule,
        batches: Iterable[tuple[Any, Any]],
        **net_params: Any,
    ) -> tuple[list[dict[str, Any]], bool]:
        """Train the module in place; return the history, and whether it stopped in time.

        `batches` is iterated anew in every epoch, so it cannot be a generator.
        """
        validation = None
        if self.validation_rows is not None:
            validation = [(torch.tensor(self.validation_rows, device=self.device), None)]
        with progress_bar(self.verbose, "Training", self.max_iter) as tick:
            net = net_class(
                module,
                criterion=torch.nn.MSELoss,
                max_epochs=self.max_iter,
                callbacks=[*self.callbacks, ("fit_monitor", _Monitor(tick))],
                device=self.device,
                train_split=None,
                verbose=self.verbose,
                **net_params,
            ).initialize()
            net.notify("on_train_begin", X=batches, y=None)
            stopped = _fit_until_stopped(net, batches, validation)
            net.notify("on_train_end", X=batches, y=None)
        return net.history.to_list(), stopped


def _fit_until_stopped(net: MultiviewNet, batches: Any, validation: Any) -> bool:
    try:
        net.fit_loop(batches, validation)  # NeuralNet.fit would swallow Ctrl-C
    except _Converged:
        return True
    except KeyboardInterrupt:
        # EarlyStopping ends a fit with the same exception as Ctrl-C.
        stoppers = [each for _, each in net.callbacks_ if isinstance(each, EarlyStopping)]
        if any(stopper.misses_ >= stopper.patience for stopper in stoppers):
            return True
        raise
    return False


def needs_validation_rows(callbacks: list[Any]) -> bool:
    """Whether a callback watches the validation loss, as EarlyStopping does by default."""
    unnamed = [each[1] if isinstance(each, tuple) else each for each in callbacks]
    return any(str(getattr(each, "monitor", "")).startswith("valid_loss") for each in unnamed)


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
