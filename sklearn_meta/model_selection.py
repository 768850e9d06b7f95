"""Split, compare and search over tasks."""

from sklearn_meta._episodes.backtest import CalendarSplit
from sklearn_meta._episodes.splitting import TaskKFold
from sklearn_meta._evaluation.comparison import compare, few_shot_curve
from sklearn_meta._evaluation.results import Comparison, FewShotCurve
from sklearn_meta._evaluation.sieve import SieveSearchCV

__all__ = [
    "CalendarSplit",
    "Comparison",
    "FewShotCurve",
    "SieveSearchCV",
    "TaskKFold",
    "compare",
    "few_shot_curve",
]
