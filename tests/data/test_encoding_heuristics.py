"""Each heuristic of the default encoding, on a table of the kind that it is for."""

import pytest
from encoding_ablation import HEURISTICS, rise

from sklearn_meta import MetaRidge


@pytest.mark.parametrize("name", HEURISTICS)
@pytest.mark.simulation
def test_the_error_rises_without_it(name):
    assert rise(name, MetaRidge, n_seeds=3) > 0.03
