"""
Calibrating a sensor
====================

Six cheap gas sensors each respond to two gases and to temperature, along a bent curve. For six
weeks they stand beside a reference analyser. Afterwards they are on their own, and one drifts. The
data are simulated; this example needs pandas.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.signal import lfilter

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.inspection import bootstrap_components
from sklearn_pnmcca.plotting import DistortionDisplay, LoadingsDisplay, ResidualDisplay

rng, hours = np.random.default_rng(0), pd.date_range("2024-03-01", periods=2000, freq="h")
co, no2, heat = air = lfilter([0.6], [1, -0.8], rng.normal(size=(3, len(hours))))
response = air.T @ rng.uniform(0.1, 1, (3, 6)) + rng.normal(0, 0.1, (len(hours), 6))
bent = np.c_[np.exp(response[:, :3] / 2), np.tanh(response[:, 3:] / 3)]
sensors = pd.DataFrame(bent, hours, [f"sensor {i}" for i in range(6)]).assign(heat=15 + 5 * heat)
analyser = pd.DataFrame({"CO": np.exp(0.4 * co), "NO2": 60 + 12 * no2}, hours)

# %%
# Fit on the first weeks of the co-location, and validate on the last: shuffled rows would flatter
# a time series.

train, test = slice("2024-03-01", "2024-04-04"), slice("2024-04-05", "2024-04-11")
model = PostNonlinearCCA(2, linear_columns=["heat", "NO2"]).fit(sensors[train], analyser[train])
expected = model.predict_view(sensors[test], 1, as_frame=True)
low, high = model.predict_interval(sensors[test], 1, coverage=0.9, as_frame=True)
covered = ((low <= analyser[test]) & (analyser[test] <= high)).mean()

_, axes = plt.subplots(2, figsize=(9, 4.5), sharex=True, layout="constrained")
for gas, ax in zip(analyser, axes, strict=True):
    ax.fill_between(low.index, low[gas], high[gas], alpha=0.3, label="90% interval")
    ax.plot(expected[gas], lw=1, label="calibrated sensors")
    ax.plot(analyser[test][gas], "k.", ms=3, label="analyser")
    ax.set(ylabel=gas, title=f"{covered[gas]:.0%} of later readings are inside")
axes[0].legend(ncols=3, fontsize="small")

# %%
# Resampling whole days shows how sure the curves and the loadings are.

result = bootstrap_components(
    model, sensors[train], analyser[train], n_resamples=50, block_size=24, random_state=0
)
DistortionDisplay.from_result(result)
LoadingsDisplay.from_result(result)

# %%
# The analyser has left. Each sensor is still checked by the others: one drifts from 1 May, and
# another is dead for three days.

later = sensors["2024-04-12":].copy()
later.loc["2024-05-01":, "sensor 4"] += np.linspace(0, 0.4, len(later["2024-05-01":]))
later.loc["2024-04-20":"2024-04-22", "sensor 1"] = np.nan
ResidualDisplay.from_estimator(model, later)
plt.show()
