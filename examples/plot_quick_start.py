"""
Quick start
===========

Two views, or groups of columns, share a hidden parabola. Each view mixes it with signals of its
own, and then distorts every column. Linear CCA cannot undo the distortions. ``PostNonlinearCCA``
learns to undo them, and needs no labels.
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
# An embedding is determined only up to a linear map, so each one is aligned with the truth by
# linear regression before it is plotted. The distance is the sine of the largest angle between the
# two subspaces, so 0 is best. It is computed on held-out rows.

figure, axes = plt.subplots(1, 3, figsize=(9, 3), sharex=True, sharey=True, layout="constrained")
axes[0].scatter(*truth.T, c=truth[:, 0], s=5)
axes[0].set(title="What the views share", xlabel="shared 0", ylabel="shared 1")
for ax, (name, embedding) in zip(axes[1:], embeddings.items(), strict=True):
    aligned = LinearRegression().fit(embedding, truth).predict(embedding)
    ax.scatter(*aligned.T, c=truth[:, 0], s=5)
    ax.set(title=name, xlabel=f"distance {subspace_distance(truth, embedding):.3f}")

# %%
# The model has learned one curve per column, which undoes that column's distortion.

DistortionDisplay.from_estimator(model, train)
plt.show()
