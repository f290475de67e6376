"""
How many components are real
============================

A flexible model makes any two views correlate on its training rows. Here the views share two
dimensions, and the model is asked for five. ``component_significance`` fits it on half of the
rows, tests each component on the other half, and pools several such splits. Count the p-values
under 0.05 to get the number of real components.
"""

import matplotlib.pyplot as plt

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.inspection import component_significance
from sklearn_pnmcca.plotting import SignificanceDisplay

task = make_post_nonlinear(400, n_features=8, shared="normal", noise=0.3, random_state=0)
model = PostNonlinearCCA(n_components=5, views=task.views)
result = component_significance(model, task.data, random_state=0)

print("Training correlations:", result.estimator.correlations_.round(2))
print("Held-out correlations:", result.correlations.round(2))
print("Real components:", (result.pvalues <= 0.05).sum())

SignificanceDisplay.from_result(result)
plt.show()
