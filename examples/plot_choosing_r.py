"""
Choosing R
==========

R, or ``hidden_size``, is the number of splines that make up each column's curve. With too few,
the curve cannot undo the column's distortion. With too many, it fits noise unless it is smoothed.

The default, ``"auto"``, chooses R on held-out rows. This example runs a grid search instead, to
show how the error depends on R. The search needs no labels, because it scores how well the views
agree.
"""

import matplotlib.pyplot as plt
from sklearn.model_selection import GridSearchCV

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import view_agreement

task = make_post_nonlinear(450, n_features=3, noise=0.02, random_state=0)
sizes = [1, 2, 4, 8, 16, 32, 64]

# The smoothing is fixed and weak, so that only R limits how flexible the curves are.
model = PostNonlinearCCA(2, views=task.views, smoothing=0.01, prior="normal", shrinkage=0)

# %%
# On real data, ``GridSearchCV(model, grid).fit(X)`` is enough. In this simulation the true shared
# part is known, so a second scorer checks the choice against it.

scoring = {"between the views": view_agreement, "to the true shared part": PostNonlinearCCA.score}
search = GridSearchCV(
    model, {"hidden_size": sizes}, scoring=scoring, refit="between the views", cv=3
)
search.fit(task.data, task.shared)
print("Chosen without the truth:", search.best_params_)

_, ax = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
for name in scoring:
    ax.semilogx(sizes, -search.cv_results_[f"mean_test_{name}"], "o-", label=name)
ax.set_xticks(sizes, sizes)
ax.set_xticks([], minor=True)
ax.set(xlabel="R (hidden_size)", ylabel="held-out subspace distance", ylim=(0, None))
ax.legend()
plt.show()
