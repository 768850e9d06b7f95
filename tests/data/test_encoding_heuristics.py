"""Each heuristic of the default encoding, on a table of the kind that it is for."""

import pytest

from benchmarks.ablation import ENCODING_HEURISTICS, rise
from sklearn_meta import MetaRidge


@pytest.mark.parametrize("name", ENCODING_HEURISTICS)
@pytest.mark.simulation
def test_the_error_rises_without_it(name):
    assert rise(name, MetaRidge, n_seeds=3) > 0.03
