"""
Which estimator, and which kernel
=================================

``PostNonlinearCCA`` undoes a monotone distortion in every column. ``GradKCCA`` applies a nonlinear
function to one combination of columns, and that function need not be monotone. This example fits
both estimators to both kinds of data. Each does better on the kind that it was designed for.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.plotting import EmbeddingDisplay, LoadingsDisplay

distorted = make_post_nonlinear(1600, mixing="reference", random_state=0).data
squared = np.random.default_rng(0).standard_normal((1600, 10))
squared[:, 7] = (squared[:, 0] - squared[:, 1]) ** 2 + 0.3 * squared[:, 7]

# %%
# ``kernel="auto"`` chooses each view's kernel on held-out rows.

_, axes = plt.subplots(2, 2, figsize=(8.5, 7), layout="constrained")
for row, (title, X) in zip(
    axes, {"Distorted columns": distorted, "A square": squared}.items(), strict=True
):
    kernel_model = GradKCCA(views=2, random_state=0)
    for ax, model in zip(row, [PostNonlinearCCA(1, views=2), kernel_model], strict=True):
        name = type(model.fit(X[:800])).__name__
        display = EmbeddingDisplay.from_estimator(model, X[800:], ax=ax)
        correlation = np.corrcoef(display.embeddings.T)[0, 1]
        ax.set_title(f"{title}, {name}: {correlation:.3f}")
        print(f"{title}, {name}: held-out correlation {correlation:.4f}")
    print("  its kernels:", kernel_model.kernel_, "of degrees", kernel_model.degree_)

# %%
# In the second data set, ``x7`` depends on the square of ``x0 - x1``. The weights of ``GradKCCA``
# pick out these three columns.

LoadingsDisplay.from_estimator(kernel_model, kind="weights")
plt.show()
