"""What the classifier and the regressor share: the fit, the signature and the components."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from .._base import fill_absent_rows
from .._data.checks import most_components
from .._data.training_set import TrainingSet
from .._inputs import TableEstimator
from .._io.alignment import check_indexes_match
from .._io.containers import header
from .._io.schema import Schema
from .._io.views import resolve_counts, resolve_covariates, resolve_views, view_names
from .._math.linalg import unit_columns, view_slices
from .._model import FittedModel
from .._pnmcca.estimator import PostNonlinearCCA
from .._pnmcca.prediction.evidence import Evidence, Fold
from .._utils.plan import Plan
from .._utils.runtime import silenced
from ..exceptions import WeakFitWarning
from .probabilities import EvidenceOf
from .signature import Candidates

MOST_COMPONENTS = 20  # of a classifier, with "auto"
PASSED_ON = ("n_components", "interactions", "hidden_size", "cv", "outliers", "memory_limit")
KEPT = ("components_", "loadings_", "correlations_", "prior_", "smoothing_", "shrinkage_")


class _Spec(NamedTuple):
    X: Any
    counts: list[int] | None  # of each view's columns to keep; None if they are to be chosen


class Supervised(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    """Its model is that of a `PostNonlinearCCA` with two views: the kept columns, and y."""

    _parameter_constraints: ClassVar[dict] = {
        **TableEstimator._parameter_constraints,
        **{name: PostNonlinearCCA._parameter_constraints[name] for name in PASSED_ON},
        "covariates": "no_validation",
        "n_nonzero": [
            None,
            StrOptions({"auto"}),
            Interval(Integral, 1, None, closed="left"),
            dict,
            "array-like",
        ],
    }
    __metadata_request__score: ClassVar[dict] = {"sample_weight": True}

    n_nonzero: Any
    verbose: int
    _settled: tuple[list[int], dict[str, Any]] | None = None  # see `with_chosen_settings`

    @abstractmethod
    def _outcome(self, y: Any) -> tuple[np.ndarray, int]:
        """y as a table of numbers, and how many classes those stand for, if any."""

    @abstractmethod
    def _with_predictor(self, model: FittedModel, evidence_of: EvidenceOf) -> FittedModel: ...

    def transform(self, X: Any) -> Any:
        """The components that relate the views to the outcome.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those outside the signature may be NaN.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            With zero mean and unit variance on the training rows.
        """
        embedding = self._reader_of(X).read(X).map(self._model.embedding, self.n_components_)
        return self._for_output(fill_absent_rows(embedding, count_them=True), X)

    def get_support(self, indices: bool = False) -> np.ndarray:
        """The columns of ``X`` that are read: the signature, and any covariates.

        Parameters
        ----------
        indices : bool, default=False
            Whether to give their positions in place of a mask.

        Returns
        -------
        ndarray of shape (n_features,) or (n_read,)
            The mask, or the positions.
        """
        check_is_fitted(self)
        read = np.sort(self._schema.views[0] + self._schema.covariates)
        return read if indices else np.isin(np.arange(self.n_features_in_), read)

    @property
    def view_names_(self) -> list[str]:
        check_is_fitted(self)
        return list(self._view_names)

    @property
    def feature_names_by_view_(self) -> list[list[str]]:
        check_is_fitted(self)
        return list(map(list, self._column_names))

    @property
    def outlier_bounds_(self) -> np.ndarray:
        return super().outlier_bounds_[:, : self._schema.widths[0]]

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _schema_of(self, X: Any, y: Any) -> tuple[Schema, Any]:
        validate_data(self, header(X), y, skip_check_array=True)
        check_indexes_match([X, y], ["X", "y"], together=False)
        outcome, n_classes = self._outcome(y)
        views, covariates = (
            1 if self.views is None else self.views,
            resolve_covariates(self.covariates, X),
        )
        self._views = resolve_views(views, X, covariates, least=1)
        self._view_names = view_names(views) or [f"view{view}" for view in range(len(self._views))]
        schema = Schema.of(None, X, outcome, covariates, list(chain(*self._views)))
        schema = replace(schema, given_names=["X", "y"])
        if n_classes:
            levels, unordered = (
                list(map(str, range(n_classes))),
                [*schema.unordered, schema.n_inputs],
            )
            schema = replace(schema, y_levels={0: levels}, unordered=unordered, n_classes=n_classes)
        return schema, outcome

    def _specify(self, schema: Schema, X: Any, plan: Plan) -> _Spec:
        self._cca()._specify(schema, X, plan)
        if self._settled:
            return _Spec(X, self._settled[0])
        if isinstance(self.n_nonzero, str):
            return _Spec(X, None)
        return _Spec(
            X, resolve_counts(self.n_nonzero, list(map(len, self._views)), self._view_names)
        )

    def _fit(self, spec: _Spec, data: TrainingSet) -> None:
        schema = data.reader.schema
        widths = [len(schema.expansion(columns)) for columns in self._views]
        views, kept = np.arange(len(widths)).repeat(widths), data
        for view in np.setdiff1d(views, views[~data.summary.is_constant[: len(views)]]):
            raise ValueError(
                f"Every column of view {self._view_names[view]!r} is constant or missing. Drop "
                "that view, or check that `views` selects the right columns."
            )
        if spec.counts != list(map(len, self._views)):
            kept = self._with_columns(data, self._select(spec, data, views))
        evidence = self._fit_components(spec, kept)
        self._describe(data, kept.reader.schema.views[0], views)
        self._pending = partial(
            self._evidence_by_views, evidence, None if kept is data else data, views
        )

    def _complete(self) -> None:
        self._model = self._with_predictor(self._model, self.__dict__.pop("_pending")())

    def _cca(self) -> PostNonlinearCCA:
        params = {name: getattr(self, name) for name in PASSED_ON}
        return PostNonlinearCCA(
            **params | (self._settled[1] if self._settled else {}), verbose=self.verbose
        )

    def _select(self, spec: _Spec, data: TrainingSet, views: np.ndarray) -> list[int]:
        rows, sizes = data.summary.paired, list(map(len, self._views))
        candidates = Candidates.of(data, rows, views)
        if spec.counts is not None:
            return candidates.select(slice(None), spec.counts)
        splits = data.splitter.for_errors(rows)
        if not splits or (most := candidates.fewest(splits, sizes)) == sum(sizes):
            return list(chain(*self._views))
        return candidates.select(slice(None), sizes, most)

    def _with_columns(self, data: TrainingSet, chosen: list[int]) -> TrainingSet:
        """A training set that knows no other columns of X."""
        full = data.reader.schema
        used = {*chosen, *full.views[1]}
        views = [[each for each in columns if each in used] for columns in full.views]
        schema = replace(full, views=views, unordered=[a for a in full.unordered if a in used])
        table = data.table.cleaned(None).with_columns(np.isin(full.positions, list(used)))
        plan = replace(data.plan, n_columns=table.n_columns)
        with silenced():  # the whole table has given them
            return self._summarised(schema, table, data.splitter, plan, data.summary.block_size, 1)

    def _fit_components(self, spec: _Spec, data: TrainingSet) -> Evidence:
        cca, schema = self._cca(), data.reader.schema
        resolved = cca._specify(schema, spec.X, data.plan)
        # A signature may be narrower than the components that were asked for.
        count = resolved.n_components or (MOST_COMPONENTS if schema.n_classes else 0)
        count = min(count, most_components(data.table, data.summary))
        may_discount = resolved.may_discount and not schema.n_classes  # a wrong class is no fault
        # Predictions are judged on held-out rows, and no training correlation is shown.
        with silenced(WeakFitWarning):
            cca._fit(replace(resolved, n_components=count or None, may_discount=may_discount), data)
        self._model = FittedModel(data.reader, cca._model.projection)
        self.n_components_, self.hidden_size_ = cca.n_components_, cca.hidden_size_
        self.interaction_share_ = cca.interaction_share_[0]
        self._cca_attributes = {name: getattr(cca, name) for name in KEPT}
        assert isinstance(cca._model.regressions, Evidence)
        return replace(cca._model.regressions, only_adjusts=True)

    def _describe(self, data: TrainingSet, chosen: list[int], views: np.ndarray) -> None:
        """Loadings and weights for all columns. Those that were left out load by their scores."""
        is_read = np.isin(data.reader.schema.positions, chosen + data.reader.schema.views[1])
        is_kept, spans = is_read[: len(views)], view_slices(np.bincount(views).tolist())
        weights, loadings = np.zeros((2, self.n_components_, len(views)))
        if not is_kept.all():
            rows = data.summary.paired
            embedding = np.nan_to_num(
                self._model.embedding(rows.with_cells(rows.cells[:, is_read]))
            )
            scores = Candidates.of(data, rows, views).scores
            loadings = unit_columns(embedding, rows.shares).T @ unit_columns(scores, rows.shares)
        weights[:, is_kept] = self._cca_attributes["components_"][0]
        loadings[:, is_kept] = self._cca_attributes["loadings_"][0]
        self.components_ = [weights[:, span] for span in spans]
        self.loadings_ = [loadings[:, span] for span in spans]
        self._column_names = [data.reader.schema.column_names[span] for span in spans]
        self._is_kept = is_kept
        self._kept_widths = np.bincount(views[is_kept], minlength=len(spans)).tolist()
        self.views_, self.n_nonzero_ = self._views, [len({*a} & {*chosen}) for a in self._views]

    def _evidence_by_views(
        self, evidence: Evidence, whole: TrainingSet | None, views: np.ndarray
    ) -> EvidenceOf:
        """With a signature, each fold selects its own, or its errors would be far too small."""
        if whole is None:
            return lambda views: evidence
        rows = whole.table.take(evidence.rows.positions).load()
        candidates, prior = Candidates.of(whole, rows, views), self._cca_attributes["prior_"]
        splits = evidence.splitter.for_errors(evidence.rows)
        selections = [candidates.select(split.train, self.n_nonzero_) for split in splits]

        def evidence_of(views: list[int]) -> Evidence:
            features = (candidates.features(each, views, prior) for each in selections)
            return replace(evidence, folds=list(map(Fold, splits, [None] * len(splits), features)))

        return evidence_of
