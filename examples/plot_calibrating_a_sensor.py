"""
Calibrating a sensor
====================

Two cheap gas sensors each respond to both gases and to temperature, along a bent curve. For a
while they stand beside a reference analyser. The fit finds each sensor's bend, and afterwards
predicts the analyser's readings from the sensors alone. The data are simulated; this example
needs pandas.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.plotting import DistortionDisplay, LoadingsDisplay

rng = np.random.default_rng(0)
co, no2, heat = rng.uniform(0, 1, (3, 1200))
noise = rng.normal(0, 0.01, (4, 1200))
sensors = pd.DataFrame(
    {
        "sensor_a": np.exp(2.5 * (co + 0.3 * no2 + 0.4 * heat + noise[0])),
        "sensor_b": np.tanh(2 * (no2 - 0.3 * co + 0.3 * heat + noise[1]) - 1),
        "temperature": 5 + 25 * heat,
    }
)
analyser = pd.DataFrame({"CO": 8 * (co + noise[2]), "NO2": 200 * (no2 + noise[3])})

model = PostNonlinearCCA(n_components=2).fit(sensors[:800], analyser[:800])
DistortionDisplay.from_estimator(model, sensors[:800], analyser[:800])

# %%
# The loadings say which columns carry each component, once they are straightened.

LoadingsDisplay.from_estimator(model)

# %%
# ``predict_view`` answers in the analyser's own units.

later, truth = sensors[800:], analyser[800:].to_numpy()
predictions = {
    "linear regression": LinearRegression().fit(sensors[:800], analyser[:800]).predict(later),
    "predict_view": model.predict_view(later, view=1),
}
_, axes = plt.subplots(1, 2, figsize=(8.5, 3.8), layout="constrained")
for gas, ax in enumerate(axes):
    for name, predicted in predictions.items():
        error = np.median(np.abs(predicted[:, gas] - truth[:, gas]))
        ax.scatter(truth[:, gas], predicted[:, gas], s=6, label=f"{name}: median error {error:.2g}")
    ax.set(title=analyser.columns[gas], xlabel="analyser", ylabel="predicted")
    ax.legend(fontsize="small", loc="upper left")
plt.show()
