"""
Quick start
===========

Two views share a hidden parabola. Each mixes it with signals of its own, and then bends every
column. Linear CCA cannot undo the bends; ``PostNonlinearCCA`` learns them without labels.
"""

import matplotlib.pyplot as plt
from sklearn.cross_decomposition import CCA
from sklearn.linear_model import LinearRegression

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import subspace_distance
from sklearn_pnmcca.plotting import DistortionDisplay

task = make_post_nonlinear(2000, mixing="reference", random_state=0)
train, test, truth = task.data[:1000], task.data[1000:], task.shared[1000:]

model = PostNonlinearCCA(n_components=2, views=[5, 5]).fit(train)
linear = CCA(n_components=2).fit(train[:, :5], train[:, 5:])
embeddings = {
    "Linear CCA": sum(linear.transform(test[:, :5], test[:, 5:])),
    "PostNonlinearCCA": model.transform(test),
}

# %%
# An embedding is determined only up to a linear map, so each is turned to face the truth. The
# distance is the sine of the largest angle between the two subspaces, on rows that the fit never
# saw.

figure, axes = plt.subplots(1, 3, figsize=(9, 3), sharex=True, sharey=True, layout="constrained")
axes[0].scatter(*truth.T, c=truth[:, 0], s=5)
axes[0].set(title="What the views share", xlabel="shared 0", ylabel="shared 1")
for ax, (name, embedding) in zip(axes[1:], embeddings.items(), strict=True):
    aligned = LinearRegression().fit(embedding, truth).predict(embedding)
    ax.scatter(*aligned.T, c=truth[:, 0], s=5)
    ax.set(title=name, xlabel=f"distance {subspace_distance(truth, embedding):.3f}")

# %%
# These are the curves that straighten the columns.

DistortionDisplay.from_estimator(model, train)
plt.show()
