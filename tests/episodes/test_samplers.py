import numpy as np
from numpy.testing import assert_allclose
from support import RANGE, adapt

from sklearn_meta import MetaRidge
from sklearn_meta._episodes.samplers import Sampler
from sklearn_meta._evaluation.held_out import held_out_losses
from sklearn_meta.bounds._losses import Loss


class TopRows(Sampler):
    """The example of docs/architecture.md."""

    training = "the rows at the top of its table"
    assumptions = ("A new task's labelled rows are the top ones.",)

    def choose(self, tasks):
        place = np.arange(len(tasks.y)) - tasks.per_row(tasks.offsets[:-1])
        return place[None] < self.n_shots


def test_a_new_sampler_brings_its_own_rows_and_words(past, unseen):
    meta = MetaRidge(target_range=RANGE).fit(past)
    measured = held_out_losses(meta, (unseen, None, None), TopRows(7), Loss())
    large = [(X, y) for X, y in unseen if len(y) > 7]
    errors = [np.mean((adapt(meta, (X[:7], y[:7], X[7:])) - y[7:]) ** 2) for X, y in large]
    assert_allclose(measured.losses, [errors])
    certificate = measured.bound_mean("kl", 0.05)
    assert f"after learning from {TopRows.training}" in certificate.claim
    assert f"more than 7 rows; {len(unseen) - len(large)} with no row" in certificate.claim
    assert TopRows.assumptions[0] in certificate.assumptions
    assert "random" not in str(certificate)
