"""
Nested cross-validated selection
================================

A search's best score flatters its winner. An outer loop over other schools measures the whole
procedure, search included.
"""

from sklearn.model_selection import GridSearchCV, cross_val_score

from sklearn_meta import BayesianMetaRidge, MetaRidge, MetaRidgeCV
from sklearn_meta.datasets import load_chem97
from sklearn_meta.displays import FewShotCurveDisplay
from sklearn_meta.metrics import make_few_shot_scorer
from sklearn_meta.model_selection import TaskKFold

schools = load_chem97().tasks[::8]
scorer = make_few_shot_scorer(n_shots=5)
search = GridSearchCV(
    MetaRidge(target_range=(0, 10)),
    {"mu": [0, 0.9], "lam": [0.1, 1, 10]},
    scoring=scorer,
    cv=TaskKFold(3),
    error_score="raise",
)
errors = -cross_val_score(search, schools, scoring=scorer, cv=TaskKFold(3), error_score="raise")
print("Mean squared error on the outer folds:", errors.round(2))

# %%
# ``MetaRidgeCV`` does the same inner search more quickly. The few-shot curve below is another
# outer loop. It adds baselines, and repeats the test for several numbers of labelled rows.

learners = [MetaRidgeCV(target_range=(0, 10)), BayesianMetaRidge(target_range=(0, 10))]
display = FewShotCurveDisplay.from_estimator(learners, schools, n_shots=[0, 1, 2, 3, 5, 10])
