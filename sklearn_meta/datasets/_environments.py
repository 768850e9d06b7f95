"""Populations of tasks whose distribution, and so whose risk, is known."""

from typing import Any

import numpy as np

from sklearn_meta._data.tasks import Tasks, offsets_of
from sklearn_meta._episodes.losses import clipped_predictions, range_of
from sklearn_meta._episodes.samplers import make_sampler
from sklearn_meta._evaluation.wrappers import as_learner, unwrap
from sklearn_meta._utils.checks import check_count, check_number, seed_from
from sklearn_meta._utils.typing import Array


def _on_sphere(random: np.random.Generator, count: int, width: int) -> Array:
    points = random.standard_normal((count, width))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


class Environment:
    """A population of tasks ``y = features(x) @ w + noise``. Get one from a ``make_*`` function.

    Rows have norm at most 1 and targets are bounded, so every certificate applies. The features
    are orthonormal, so a task's excess risk under ``features(x) @ v`` is ``||v - w|| ** 2``.

    Attributes
    ----------
    mean : ndarray of shape (n_terms,)
        The mean of ``w`` over tasks; the intercept comes first.
    covariance : ndarray of shape (n_terms, n_terms)
        Its covariance.
    noise_variance : float
        The risk of a task's true function, which no learner can beat.
    target_range : (float, float)
        The range of every possible target.
    """

    def __init__(
        self,
        n_features: int,
        frequencies: Array | None,
        mean: Array,
        factor: Array,
        noise: float,
        random: np.random.Generator,
    ):
        self._n_features, self._frequencies = n_features, frequencies
        self._factor, self._random = factor, random
        self.mean, self.covariance = mean, factor @ factor.T
        self.noise_variance = check_number(noise, "noise") ** 2
        # Every row's features have squared norm n_terms, and the task's own part of w is bounded.
        deviation = np.linalg.norm(factor, 2) * np.sqrt(factor.shape[1])
        reach = float(np.sqrt(len(mean)) * (np.linalg.norm(mean) + deviation) + np.sqrt(3) * noise)
        self.target_range = (-reach, reach)

    def __repr__(self) -> str:
        return f"Environment(n_features={self._n_features}, noise={self.noise_variance**0.5:g})"

    def features(self, X: Any) -> Array:
        """Return the features in which every task is linear.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows.

        Returns
        -------
        ndarray of shape (n_samples, n_terms)
            A constant, then the scaled columns or their waves.
        """
        scaled = np.sqrt(self._n_features) * np.asarray(X)
        if self._frequencies is not None:
            angles = np.pi * scaled @ self._frequencies
            scaled = np.sqrt(2) * np.hstack([np.cos(angles), np.sin(angles)])
        return np.column_stack([np.ones(len(scaled)), scaled])

    def _rows(self, random: np.random.Generator, count: int) -> Array:
        if self._frequencies is None:
            return _on_sphere(random, count, self._n_features)
        return random.uniform(-1, 1, (count, self._n_features)) / np.sqrt(self._n_features)

    def _draw(self, sizes: Array, random: np.random.Generator) -> tuple[Tasks, Array]:
        rank = self._factor.shape[1]
        weights = self.mean + np.sqrt(rank) * _on_sphere(random, len(sizes), rank) @ self._factor.T
        X = self._rows(random, sizes.sum())
        truth = np.einsum("ij,ij->i", self.features(X), np.repeat(weights, sizes, axis=0))
        y = truth + np.sqrt(3 * self.noise_variance) * random.uniform(-1, 1, len(X))
        return Tasks(X, y, offsets_of(sizes), np.arange(len(sizes))), weights

    def sample(
        self,
        n_tasks: int,
        n_samples: int | tuple[int, int] = 20,
        *,
        return_weights: bool = False,
        random_state: Any = None,
    ) -> Any:
        """Draw independent tasks.

        Parameters
        ----------
        n_tasks : int
            How many.
        n_samples : int or (int, int), default=20
            The rows in each, or the least and the most, between which sizes are uniform.
        return_weights : bool, default=False
            Whether to return each task's true ``w`` too.
        random_state : int, default=None
            A seed. With ``None``, each call goes on along the environment's own seeded stream.

        Returns
        -------
        tasks : list of (X, y)
            The tasks.
        weights : ndarray of shape (n_tasks, n_terms)
            Only with ``return_weights``.
        """
        random = self._random if random_state is None else _generator(random_state, 1)
        low, high = (check_count(n, "n_samples") for n in np.broadcast_to(n_samples, 2).tolist())
        sizes = random.integers(low, high + 1, check_count(n_tasks, "n_tasks"))
        tasks, weights = self._draw(sizes, random)
        return (list(tasks), weights) if return_weights else list(tasks)

    def risk(self, learner: Any, n_shots: int = 5, *, n_tasks: int = 20_000) -> float:
        """Compute a fitted learner's transfer risk, by simulating new tasks.

        Parameters
        ----------
        learner : fitted learner or plain regressor
            A plain regressor is fitted to each task alone.
        n_shots : int, default=5
            The rows learned from.
        n_tasks : int, default=20000
            Tasks simulated. The relative error is about ``1 / sqrt(n_tasks)``.

        Returns
        -------
        float
            The expected squared error on a new row of a new task.
        """
        size = check_count(n_shots, "n_shots", 0) + 10
        tasks, _ = self._draw(np.full(check_count(n_tasks, "n_tasks"), size), _generator(0, 2))
        draws = make_sampler(n_shots, n_draws=1, random_state=0).draw(tasks)
        learner = as_learner(unwrap(learner))
        errors = (clipped_predictions(learner, draws, range_of(learner)) - draws.tasks.y) ** 2
        return float(draws.task_means(errors).mean())

    def oracle_risk(self, n_shots: int = 5) -> float:
        """Compute the risk of the best predictor that is linear in the labels.

        It knows ``mean``, ``covariance`` and the noise, so it is the limit for every chorus.

        Parameters
        ----------
        n_shots : int, default=5
            The rows learned from.

        Returns
        -------
        float
            Exact given the rows, and averaged over 2,000 sets of them.
        """
        rows = self._rows(_generator(0, 3), 2000 * check_count(n_shots, "n_shots", 0))
        seen = (self.features(rows) @ self._factor).reshape(2000, n_shots, self._factor.shape[1])
        gram = seen @ seen.mT + self.noise_variance * np.eye(n_shots)
        learned = self._factor @ seen.mT
        explained = np.einsum("tik,tik->", learned @ np.linalg.pinv(gram), learned) / 2000
        return float(self.noise_variance + np.trace(self.covariance) - explained)


def _generator(random_state: Any, stream: int) -> np.random.Generator:
    return np.random.default_rng([stream, seed_from(random_state)])


def _environment(
    n_features: int, frequencies: Array | None, rank: int | None, noise: float, seed: Any
) -> Environment:
    """Give ``w`` a mean of norm 1, and a covariance of trace 1 spread over ``rank`` directions."""
    n_terms = 1 + (n_features if frequencies is None else 2 * frequencies.shape[1])
    rank = n_terms if rank is None else check_count(rank, "rank")
    if rank > n_terms:
        raise ValueError(f"rank must be at most the {n_terms} terms of a task, got {rank}.")
    random = _generator(seed, 0)
    factor = np.linalg.qr(random.standard_normal((n_terms, rank)))[0] / np.sqrt(rank)
    return Environment(
        n_features, frequencies, _on_sphere(random, 1, n_terms)[0], factor, noise, random
    )


def make_linear_environment(
    n_features: int = 5, *, noise: float = 0.3, random_state: Any = 0
) -> Environment:
    """Make linear tasks that share a mean and differ equally in every direction.

    Parameters
    ----------
    n_features : int, default=5
        The number of columns. Rows are uniform on the unit sphere.
    noise : float, default=0.3
        The standard deviation of the uniform noise. Tasks differ from their mean by 1.
    random_state : int, default=0
        Seeds the population, and its stream of tasks.

    Returns
    -------
    Environment
        Call ``sample`` for tasks.
    """
    return _environment(check_count(n_features, "n_features"), None, None, noise, random_state)


def make_low_rank_environment(
    n_features: int = 10, *, rank: int = 2, noise: float = 0.3, random_state: Any = 0
) -> Environment:
    """Make linear tasks that differ in only a few directions, which a chorus can find.

    Parameters
    ----------
    n_features : int, default=10
        The number of columns. Rows are uniform on the unit sphere.
    rank : int, default=2
        The number of directions.
    noise : float, default=0.3
        The standard deviation of the uniform noise. Tasks differ from their mean by 1.
    random_state : int, default=0
        Seeds the population, and its stream of tasks.

    Returns
    -------
    Environment
        Call ``sample`` for tasks.
    """
    return _environment(check_count(n_features, "n_features"), None, rank, noise, random_state)


def make_nonlinear_environment(
    n_features: int = 2, *, rank: int = 2, noise: float = 0.3, random_state: Any = 0
) -> Environment:
    """Make tasks that are sums of waves, along each column and each neighbouring pair.

    Parameters
    ----------
    n_features : int, default=2
        The number of columns. Rows are uniform in the cube inside the unit ball.
    rank : int, default=2
        The number of functions by which tasks differ.
    noise : float, default=0.3
        The standard deviation of the uniform noise. Tasks differ from their mean by 1.
    random_state : int, default=0
        Seeds the population, and its stream of tasks.

    Returns
    -------
    Environment
        Call ``sample`` for tasks.
    """
    axes = np.eye(check_count(n_features, "n_features"))
    frequencies = np.hstack([axes, axes[:, 1:] + axes[:, :-1]])
    return _environment(n_features, frequencies, rank, noise, random_state)
