"""Compare PostNonlinearCCA with linear CCA and PCA, on the paper's task and on real digits."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import SpectralClustering
from sklearn.cross_decomposition import CCA
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from sklearn_pnmcca import PostNonlinearCCA, stack_views
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import clustering_accuracy, subspace_distance


def linear_consensus(train, new, width, n_components):
    model = CCA(n_components, max_iter=2000).fit(*np.hsplit(train, [width]))
    return sum(view / view.std(axis=0) for view in model.transform(*np.hsplit(new, [width])))


figure, (top, bottom) = plt.subplots(2, 3, figsize=(12, 8), layout="constrained")

print("The paper's task: distance to the true shared part on fresh rows (0 is best)")
task = make_post_nonlinear(2000, mixing="reference", random_state=0)
train, test, truth = task.data[:1000], task.data[1000:], task.shared[1000:]
embeddings = {
    "Linear CCA": linear_consensus(train, test, 5, 2),
    "PCA": PCA(2).fit_transform(scale(test)),
    "PostNonlinearCCA": PostNonlinearCCA(views=task.views).fit(train).transform(test),
}
for ax, (name, embedding) in zip(top, embeddings.items(), strict=True):
    distance = subspace_distance(truth, embedding)
    print(f"  {name:18}{distance:.4f}")
    ax.scatter(*embedding.T, c=truth[:, 0], s=6)
    ax.set_title(f"{name}\na hidden parabola, distance {distance:.3f}", fontsize=10)

print("Left and right halves of handwritten digits: spectral clustering accuracy")
warnings.filterwarnings("ignore", r"On \d+ row")  # the fit down-weights a few unusual digits
digits = load_digits()
halves = [half.reshape(len(half), -1) for half in np.split(digits.images, 2, axis=2)]
X, views = stack_views([half[:, half.std(axis=0) > 0] for half in halves])
clusterer = SpectralClustering(10, affinity="nearest_neighbors", random_state=0)
joint = PostNonlinearCCA(views=views, embedding="joint").fit_transform(X)
linear, principal = linear_consensus(X, X, views[0], 10), PCA(30).fit_transform(scale(X))
embeddings = {"Linear CCA": linear, "PCA": principal, "PostNonlinearCCA": joint}
for ax, (name, embedding) in zip(bottom, embeddings.items(), strict=True):
    accuracy = clustering_accuracy(digits.target, clusterer.fit_predict(embedding))
    print(f"  {name:18}{accuracy:.4f}")
    ax.scatter(*embedding[:, :2].T, c=digits.target, cmap="tab10", s=6)
    ax.set_title(f"{name}\ndigits, clustering accuracy {accuracy:.2f}", fontsize=10)

figure.supxlabel("Component 0")
figure.supylabel("Component 1")
figure.savefig("demo.png", dpi=100)
print("Saved demo.png")
