"""
Intervals for a new school
==========================

Learn from a third of the schools, calibrate on another, and meet a new one through five pupils.
"""

import numpy as np
import pandas as pd

from sklearn_meta import BayesianMetaRidge
from sklearn_meta.datasets import load_chem97
from sklearn_meta.displays import TaskFitDisplay

chem97 = load_chem97()
X, y = chem97.data[["school", "gcsescore"]], chem97.target
past, calibrating, new = (X["school"] % 3 == part for part in range(3))
meta = BayesianMetaRidge(task="school", target_range=(0, 10)).fit(X[past], y[past])
calibrating &= X.groupby("school").transform("size") > 5
regressor = meta.calibrate(X[calibrating], y[calibrating], n_shots=5).make_regressor()

school = X[X["school"] == X.loc[new, "school"].mode()[0]]
known = school.sample(5, random_state=0)
rest = school.drop(known.index)
display = TaskFitDisplay.from_estimator(
    regressor.fit(known, y[known.index]),
    rest,
    y[rest.index],
    feature="gcsescore",
    support=(known, y[known.index]),
)

# %%
# The guarantee is for the average over new schools. One school may be covered less.

results = []
for _, school in X[new].groupby("school"):
    if len(school) > 5:
        known = school.sample(5, random_state=0)
        rest = school.drop(known.index)
        low, high = regressor.fit(known, y[known.index]).predict_interval(rest).T
        results.append(
            {"covered": y[rest.index].between(low, high).mean(), "width": np.mean(high - low)}
        )
pd.DataFrame(results).describe().round(2)
