"""
Which estimator, and which kernel
=================================

``PostNonlinearCCA`` undoes a monotone bend in every column. ``GradKCCA`` bends one combination of
columns, which need not be monotone. Each wins on the data that it was made for.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import GridSearchCV

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.plotting import EmbeddingDisplay, LoadingsDisplay

bent = make_post_nonlinear(1600, mixing="reference", random_state=0).data
squared = np.random.default_rng(0).standard_normal((1600, 10))
squared[:, 7] = (squared[:, 0] - squared[:, 1]) ** 2 + 0.3 * squared[:, 7]

# %%
# A search chooses the kernel by the views' agreement on held-out rows. A pair sets the two views
# apart.

kernels = [
    {"kernel": ["linear"]},
    {"kernel": ["poly"], "degree": [2, 3, (2, 1), (1, 2)]},
    {"kernel": ["rbf"], "gamma": [0.01, 0.1]},
]
_, axes = plt.subplots(2, 2, figsize=(8.5, 7), layout="constrained")
for row, (title, X) in zip(axes, {"Bent columns": bent, "A square": squared}.items(), strict=True):
    search = GridSearchCV(GradKCCA(views=2, random_state=0), kernels, cv=3).fit(X[:800])
    models = {"PostNonlinearCCA": PostNonlinearCCA(views=2).fit(X[:800]), "GradKCCA": search}
    for ax, (name, model) in zip(row, models.items(), strict=True):
        display = EmbeddingDisplay.from_estimator(model, X[800:], ax=ax)
        correlation = np.corrcoef(display.embeddings.T)[0, 1]
        ax.set_title(f"{title}, {name}: {correlation:.3f}")
        print(f"{title}, {name}: held-out correlation {correlation:.4f}")
    print("  its kernel:", search.best_params_)

# %%
# On the square, the weights name the columns: ``x0 - x1`` in one view, and ``x7`` in the other.

LoadingsDisplay.from_estimator(search, kind="weights")
plt.show()
