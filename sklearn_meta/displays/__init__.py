"""Pictures in scikit-learn's style. Drawing them needs the ``plot`` extra."""

from sklearn_meta.displays._certificate import CertificateDisplay
from sklearn_meta.displays._chorus import ChorusDisplay
from sklearn_meta.displays._curve import FewShotCurveDisplay
from sklearn_meta.displays._forecast import ForecastDisplay
from sklearn_meta.displays._sieve import SieveDisplay
from sklearn_meta.displays._task_fit import TaskFitDisplay

__all__ = [
    "CertificateDisplay",
    "ChorusDisplay",
    "FewShotCurveDisplay",
    "ForecastDisplay",
    "SieveDisplay",
    "TaskFitDisplay",
]
