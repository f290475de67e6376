"""Recover the paper's synthetic task, then cluster real digits, each beside linear CCA."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from sklearn.cluster import SpectralClustering
from sklearn.cross_decomposition import CCA
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_pnmcca import PostNonlinearCCA, stack_views
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import clustering_accuracy, subspace_distance, view_agreement


def linear_consensus(train, new, width, n_components):
    model = CCA(n_components, max_iter=2000).fit(*np.hsplit(train, [width]))
    return sum(view / view.std(axis=0) for view in model.transform(*np.hsplit(new, [width])))


figure, (top, bottom) = plt.subplots(2, 2, figsize=(9, 8), layout="constrained")

print("The paper's task: distance to the true shared part on fresh rows (0 is best)")
task = make_post_nonlinear(2000, mixing="reference", random_state=0)
train, test, truth = task.data[:1000], task.data[1000:], task.shared[1000:]
embeddings = {
    "Linear CCA": linear_consensus(train, test, 5, 2),
    "PostNonlinearCCA": PostNonlinearCCA(2, views=task.views).fit(train).transform(test),
}
for ax, (name, embedding) in zip(top, embeddings.items(), strict=True):
    distance = subspace_distance(truth, embedding)
    print(f"  {name:18}{distance:.4f}")
    ax.scatter(*embedding.T, c=truth[:, 0], s=6)
    ax.set_title(f"{name}: a hidden parabola, distance {distance:.3f}", fontsize=10)

print("Left and right halves of handwritten digits: spectral clustering accuracy")
digits = load_digits()
halves = [half.reshape(len(half), -1) for half in np.split(digits.images, 2, axis=2)]
X, views = stack_views([half[:, half.std(axis=0) > 0] for half in halves])
clusterer = SpectralClustering(10, affinity="nearest_neighbors", random_state=0)
search = GridSearchCV(
    PostNonlinearCCA(8, views=views), {"hidden_size": [2, 4, 8]}, cv=3, scoring=view_agreement
)
pipeline = make_pipeline(search, clusterer)
clusters = pipeline.fit_predict(X)
linear = linear_consensus(X, X, views[0], 8)
results = {
    "Linear CCA": (linear, clusterer.fit_predict(linear)),
    "PostNonlinearCCA": (search.transform(X), clusters),
}
for ax, (name, (embedding, found)) in zip(bottom, results.items(), strict=True):
    accuracy = clustering_accuracy(digits.target, found)
    print(f"  {name:18}{accuracy:.4f}")
    ax.scatter(*embedding[:, :2].T, c=digits.target, cmap="tab10", s=6)
    ax.set_title(f"{name}: digits, clustering accuracy {accuracy:.2f}", fontsize=10)
print(f"  The search chose R = {search.best_params_['hidden_size']}.")

print("The same digits: mean correlation between the halves on held-out rows (1 is best)")
train, test = X[::2], X[1::2]
linear_model = CCA(8, max_iter=2000).fit(*np.hsplit(train, views[:1]))
left, right = linear_model.transform(*np.hsplit(test, views[:1]))
print(f"  {'Linear CCA':18}{np.corrcoef(left.T, right.T).diagonal(8).mean():.4f}")
model = clone(search.best_estimator_).fit(train)
print(f"  {'PostNonlinearCCA':18}{model.correlations(test).mean():.4f}")

figure.supxlabel("Component 0")
figure.supylabel("Component 1")
figure.savefig("demo.png", dpi=100)
print("Saved demo.png")
