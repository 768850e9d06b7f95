"""Split, compare and search over tasks."""

from sklearn_meta._evaluation.comparison import Comparison, FewShotCurve, compare, few_shot_curve
from sklearn_meta._evaluation.sieve import SieveSearchCV
from sklearn_meta._evaluation.splitting import TaskKFold

__all__ = ["Comparison", "FewShotCurve", "SieveSearchCV", "TaskKFold", "compare", "few_shot_curve"]
