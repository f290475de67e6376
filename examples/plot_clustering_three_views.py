"""
Clustering three views
======================

Three instruments measure the same samples, which fall into four classes. Each instrument adds
signals of its own, which are stronger than the differences between the classes, and distorts its
columns. Clustering the principal components finds those signals. Clustering what the three views
share finds the classes.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import PostNonlinearCCA, stack_views
from sklearn_pnmcca.metrics import clustering_accuracy
from sklearn_pnmcca.plotting import EmbeddingDisplay

rng = np.random.default_rng(0)
centres = [[-1.5, 0], [1.5, 0], [-0.5, 1.2], [0.5, -1.2]]
shared, classes = make_blobs(800, centers=centres, cluster_std=0.3, random_state=0)


def measure(width, distortion):
    sources = np.hstack([shared, rng.normal(0, 2, (800, width - 2))])
    mixed = sources @ rng.standard_normal((width, width)) + rng.normal(0, 0.2, (800, width))
    return distortion(mixed / mixed.std(axis=0))


X, views = stack_views([measure(4, np.exp), measure(5, np.tanh), measure(6, np.sinh)])

# %%
# ``transform`` returns the *consensus*, a weighted mean of the views' scores on the shared
# components. The estimator can therefore take the place of PCA in a Pipeline.

pipelines = {
    "PCA": make_pipeline(StandardScaler(), PCA(2), KMeans(4, random_state=0)),
    "Consensus": make_pipeline(PostNonlinearCCA(2, views=views), KMeans(4, random_state=0)),
}
_, axes = plt.subplots(1, 3, figsize=(11, 3.5), layout="constrained")
for ax, (name, pipeline) in zip(axes, pipelines.items(), strict=False):
    accuracy = clustering_accuracy(classes, pipeline.fit_predict(X))
    ax.scatter(*pipeline[:-1].transform(X).T, c=[f"C{each}" for each in classes], s=8, lw=0)
    ax.set(title=f"{name}: accuracy {accuracy:.2f}", xlabel="component 0", ylabel="component 1")

model = pipelines["Consensus"][0]
EmbeddingDisplay.from_estimator(model, X, views=(0, 2), labels=classes, ax=axes[2])
plt.show()
