"""Spectral clustering of labelled public tables, from our embeddings and from others."""

import argparse
import multiprocessing
import warnings
from pathlib import Path

import numpy as np
from _common import digit_accuracy, load_table, show, split_views
from _mofa import mofa
from sklearn.cluster import SpectralClustering
from sklearn.decomposition import PCA
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import scale

from sklearn_pnmcca import PostNonlinearCCA

TABLES = [
    *["cancer", "citeseq_pbmc", "digits", "halves", "infant_gut", "landuse21"],
    *["patchseq_morph", "pollen_climate", "snareseq", "tcga"],
]
METHODS = ["Joint", "Shared", "Columns", "PCA", "MOFA"]
MAX_ROWS, MOFA_FACTORS, MOFA_SECONDS = 1500, 15, 600


def embeddings(table):
    """One per method; None where MOFA ran out of time."""
    standard = scale(np.where(np.isnan(table.X), np.nanmedian(table.X, axis=0), table.X))
    views = split_views(standard, table.views)
    ranks = [np.linalg.matrix_rank(view, 1e-3) for view in views]
    count = int(min(np.clip(len(np.unique(table.labels)), 3, 10), *ranks))
    joint = PostNonlinearCCA(count, views=table.views, embedding="joint").fit_transform(table.X)
    balanced = np.hstack([view / view.shape[1] ** 0.5 for view in views])
    principal = PCA(min(30, balanced.shape[1]), random_state=0).fit_transform(balanced)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            factors = pool.apply_async(mofa, [views, MOFA_FACTORS]).get(MOFA_SECONDS).scores
        except multiprocessing.TimeoutError:
            factors = None
    return [joint, scale(joint[:, :count]), standard, principal, factors]


def nmi_and_purity(embedding, labels):
    if embedding is None:
        return np.nan, np.nan
    rows = np.random.default_rng(0).permutation(len(labels))[:MAX_ROWS]
    points, (classes, labels) = embedding[rows], np.unique(labels[rows], return_inverse=True)
    clusterer = SpectralClustering(
        len(classes), affinity="nearest_neighbors", assign_labels="cluster_qr", random_state=0
    )
    own, neighbour = kneighbors_graph(points, 10).nonzero()
    nmi = normalized_mutual_info_score(labels, clusterer.fit_predict(points))
    return nmi, np.mean(labels[own] == labels[neighbour])


def main(folder, names):
    figures = []
    for name in names:
        table = load_table(folder, name)
        found = embeddings(table)
        figures.append([nmi_and_purity(each, table.labels) for each in found])
        if name == "digits":
            everyone = np.ones(len(table.X), dtype=bool)
            row = [None if z is None else digit_accuracy(z, table.labels, everyone) for z in found]
            show("All 2000 digits: accuracy", METHODS, [row])
    for title, values in zip(["NMI", "Neighbour purity"], np.moveaxis(figures, 2, 0), strict=True):
        rows = zip([*names, "Mean"], np.vstack([values, values.mean(axis=0)]), strict=True)
        show(title, ["Table", *METHODS], [[name, *row.round(3)] for name, row in rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of .npz tables")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    main(arguments.data, arguments.tables)
