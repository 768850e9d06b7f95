"""How often each certificate is false, in worlds whose risk is known exactly.

The test suite runs every scenario, with fewer trials.
"""

import re
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations_with_replacement, pairwise
from unittest.mock import patch

import numpy as np
from scipy.stats import multinomial
from sklearn.base import BaseEstimator, RegressorMixin

from benchmarks.report import markdown, table
from sklearn_meta import (
    CertificateMonitor,
    CertifiedLearner,
    MetaRidge,
    PerTaskLearner,
    bounds,
    certify,
    certify_by_stability,
)
from sklearn_meta._evaluation import certified
from sklearn_meta.metrics import make_bound_scorer, make_empirical_scorer
from sklearn_meta.model_selection import SieveSearchCV

DELTA, SHOTS, TOLERANCE = 0.1, 2, 0.3
LOSSES = {"squared": np.square, "absolute": np.abs, "miss": lambda errors: abs(errors) > TOLERANCE}


@cache
def all_samples(n_points, size):
    """Every way to draw `size` rows from equally likely points, as counts, with its chance."""
    picks = combinations_with_replacement(range(n_points), size)
    counts = np.array([np.bincount(pick, minlength=n_points) for pick in picks])
    return counts, multinomial.pmf(counts, size, np.full(n_points, 1 / n_points))


@dataclass
class World:
    """A few kinds of task on a few points, so that a risk is a finite sum."""

    points: np.ndarray
    targets: np.ndarray  # one row for each kind
    chances: np.ndarray
    sizes: np.ndarray

    def sample(self, n_tasks, random):
        kinds = random.choice(len(self.chances), n_tasks, p=self.chances)
        rows = [random.integers(len(self.points), size=self.sizes[kind]) for kind in kinds]
        return [
            (self.points[r], self.targets[kind, r]) for kind, r in zip(kinds, rows, strict=True)
        ]

    def risk(self, meta, shots, larger_than=0):
        """The exact risk after shots(size) rows, among tasks of more than `larger_than` rows."""
        gram, risks = meta.chorus_.kernel(self.points), []
        for y, size in zip(self.targets, self.sizes, strict=True):
            counts, chances = all_samples(len(y), max(shots(size), 1))
            systems = counts[:, :, None] * gram + meta.lam * counts[0].sum() * np.eye(len(y))
            predictions = np.linalg.solve(systems, (counts * y)[..., None])[..., 0] @ gram
            risks.append(chances @ ((np.clip(predictions, 0, 1) - y) ** 2).mean(axis=1))
        return np.average(risks, weights=self.chances * (self.sizes > larger_than))

    def regressor_risk(self, meta, loss):
        """The exact risk of a learner's own regressor after SHOTS rows, under any loss."""
        regressor, risks = meta.make_regressor(), np.zeros(len(self.targets))
        for counts, chance in zip(*all_samples(len(self.points), SHOTS), strict=True):
            rows = np.repeat(np.arange(len(counts)), counts)
            for kind, y in enumerate(self.targets):
                predictions = regressor.fit(self.points[rows], y[rows]).predict(self.points)
                risks[kind] += chance * LOSSES[loss](predictions - y).mean()
        return np.average(risks, weights=self.chances * (self.sizes > SHOTS))


POINTS = np.array([[1.0, 0.0], [0.6, 0.8], [0.0, 1.0]])
TARGETS = np.array([[0.2, 0.2, 0.1], [0.5, 0.4, 0.1], [1.0, 0.0, 1.0]])
WORLDS = {
    "equal sizes": World(POINTS, TARGETS, np.array([0.4, 0.3, 0.3]), np.array([15, 15, 15])),
    "rare large losses": World(POINTS, TARGETS, np.array([0.5, 0.47, 0.03]), np.array([6, 6, 6])),
    # The hard tasks are the small ones, so pooling rows would hide them.
    "unequal sizes": World(POINTS, TARGETS, np.array([0.1, 0.5, 0.4]), np.array([2, 25, 4])),
}
ALL_OR_NOTHING = World(np.ones((1, 1)), np.array([[0.0], [1.0]]), np.full(2, 0.5), np.full(2, 10))


def learner(**settings):
    return MetaRidge(scaling="fixed", target_range=(0, 1), **{"lam": 0.1} | settings)


def held_out(world, method, random):
    meta = learner().fit(world.sample(10, random))
    bound = certify(meta, world.sample(60, random), n_shots=SHOTS, delta=DELTA, method=method).bound
    return bound, world.risk(meta, lambda size: SHOTS, larger_than=SHOTS)


def leave_one_out(world, random):
    meta = learner().fit(world.sample(10, random))
    bound = certify(meta, world.sample(60, random), n_shots=None, delta=DELTA).bound
    return bound, world.risk(meta, lambda size: size - 1)


def paired(world, random):
    past = world.sample(10, random)
    meta, plain = learner().fit(past), learner(mu=0, lam=2).fit(past)
    bound = certify(
        meta, world.sample(60, random), n_shots=SHOTS, delta=DELTA, baseline=plain
    ).bound
    risks = [world.risk(each, lambda size: SHOTS, larger_than=SHOTS) for each in (meta, plain)]
    return bound, risks[0] - risks[1]


def other_loss(world, loss, is_paired, random):
    past = world.sample(10, random)
    meta, plain = learner().fit(past), learner(mu=0, lam=2).fit(past) if is_paired else None
    settings = {"loss": loss, "tolerance": TOLERANCE if loss == "miss" else None, "delta": DELTA}
    bound = certify(meta, world.sample(60, random), n_shots=SHOTS, baseline=plain, **settings).bound
    risk = world.regressor_risk(meta, loss)
    return bound, risk - world.regressor_risk(plain, loss) if is_paired else risk


def staged(meta, tasks, **settings):
    """Many of these worlds' tasks are equal, which is no concern here."""
    settings |= {"n_shots": SHOTS, "delta": DELTA, "target_range": (0, 1), "assume_unseen": True}
    n_draws = 1 if isinstance(meta, Erratic) else 5  # It ignores the labelled rows.
    return CertifiedLearner(meta, n_draws=n_draws, **settings).fit(tasks)


def in_stages(world, loss, random):
    meta = staged(learner(), world.sample(60, random), loss=loss)
    return meta.certificate_.bound, world.regressor_risk(meta, loss)


class Constant(RegressorMixin, BaseEstimator):
    """A DummyRegressor with no checks of its input, which would take most of a trial's time."""

    def __init__(self, value):
        self.value = value

    def __sklearn_clone__(self):
        return Constant(self.value)

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.full(len(X), self.value)


class Erratic(BaseEstimator):
    """Predicts 1 with some chance and otherwise 0, by a coin that its past tasks toss."""

    def __init__(self, chance=0.0):
        self.chance = chance

    def fit(self, tasks):
        self.value_ = float(sum(X.sum() for X, _ in tasks) % 1 < self.chance)
        return self

    def make_regressor(self):
        return Constant(self.value_)


def constant_tasks(values, random):
    return [(random.random((3, 1)), np.full(3, float(value))) for value in values]


def constant_risk(meta, share_of_ones, loss):
    (value,) = meta.make_regressor().fit([[0]], [0]).predict([[0]])
    return LOSSES[loss](value - np.arange(2)) @ [1 - share_of_ones, share_of_ones]


def erratic_stages(is_refitted, random):
    """The absolute loss is linear here, so averaging the stages gains nothing."""
    tasks = constant_tasks(random.random(200) < 0.1, random)
    meta = staged(Erratic(0.5), tasks, loss="absolute")
    used = Erratic(0.5).fit(tasks) if is_refitted else meta
    return meta.certificate_.bound, constant_risk(used, 0.1, "absolute")


def averaged_misses(random):
    """Each stage misses half of the targets, and a mixed average may miss all."""
    tasks = constant_tasks(random.random(100) < 0.5, random)
    with patch.object(certified._Claim, "has_stages", True):
        meta = staged(Erratic(0.5), tasks, loss="miss", tolerance=TOLERANCE)
    return meta.certificate_.bound, constant_risk(meta, 0.5, "miss")


def in_given_order(usable, cuts, order):
    return [(np.arange(start), np.arange(start, stop)) for start, stop in pairwise(cuts)]


def sorted_by_difficulty(is_shuffled, direction, random):
    """The seed is the default in every trial, as a user's would be."""
    tasks = constant_tasks(np.sort(random.random(60) < 0.15)[::direction], random)
    split = certified.split_in_stages if is_shuffled else in_given_order
    with patch.object(certified, "split_in_stages", split):
        meta = staged(Erratic(), tasks)
    return meta.certificate_.bound, constant_risk(meta, 0.15, "squared")


def sorted_by_level(how, direction, random):
    """The regressor predicts 0, so the higher a task's level, the harder it is."""
    levels = np.sort(random.random(165))[::direction]
    tasks, share = constant_tasks(levels, random), 1 - TOLERANCE
    if how == "stages":
        return staged(Erratic(), tasks, loss="absolute").certificate_.bound, 0.5
    bound = make_bound_scorer(n_shots=SHOTS, n_draws=1, loss="miss", tolerance=TOLERANCE)
    search = SieveSearchCV(Erratic(), {}, bound=bound, delta=DELTA).fit(tasks)
    return search.certificate_.bound, share


def levelled_tasks(kind, n_tasks, random):
    """Constant tasks, of which 80% have a level of 0.8 or less."""
    levels = random.random(n_tasks)
    levels = np.ceil(10 * levels) / 10 if kind == "ties" else levels
    levels = -np.sort(-levels) if kind == "sorted" else levels
    # The hard tasks are the small ones, so pooling rows would hide them.
    sizes = np.where((levels < 0.7) & (kind == "unequal sizes"), 20, 3)
    return [(random.random((n, 1)), np.full(n, y)) for y, n in zip(levels, sizes, strict=True)]


def most_tasks(kind, random):
    """The regressor predicts 0, so a task's error is its level."""
    meta = staged(Erratic(), levelled_tasks(kind, 60, random), share=0.8)
    return meta.certificate_.bound + 1e-12, 0.8


def tasks_won(kind, random):
    """Predicting 0 beats predicting 1 below a level of a half, and ties with it there."""
    meta = staged(Erratic(), levelled_tasks(kind, 60, random), share=0.8, baseline=Constant(1.0))
    return 1 - meta.certificate_.share_won, 0.6 if kind == "ties" else 0.5


def half_split(random):
    tasks = constant_tasks(random.random(100) < 0.3, random)
    meta = staged(Erratic(0.5), tasks, loss="miss", tolerance=TOLERANCE)
    return meta.certificate_.bound, constant_risk(meta, 0.3, "miss")


def monitor(kind, random):
    """The claim is just true, so an alarm is false. Each update has 40 tasks."""
    meta = staged(Erratic(), levelled_tasks(kind, 30, random), share=0.8)
    claim = replace(meta.certificate_, bound=0.8)
    watch = CertificateMonitor(meta, certificate=claim, delta=DELTA, assume_unseen=True)
    for _ in range(3):
        watch.update(levelled_tasks(kind, 40, random))
    return 0.5, float(watch.alarm_)


# Half of the series jump after their first two rows, which give no sign of it.
WEEKS, SERIES = np.arange(8.0)[:, None], np.array([[0.0] * 8, [0.0] * 2 + [1.0] * 6])


def first_rows(how, support, random):
    tasks = [(WEEKS, SERIES[kind]) for kind in random.integers(2, size=110)]
    meta, loss = MetaRidge(time=0, target_range=(0, 1)), "squared" if how == "stages" else how
    if how == "stages":
        meta = staged(meta, tasks, support=support)
        bound = meta.certificate_.bound
    else:
        settings = {"loss": loss, "tolerance": TOLERANCE if loss == "miss" else None}
        settings |= {"n_shots": SHOTS, "delta": DELTA, "support": support, "assume_unseen": True}
        bound = certify(meta.fit(tasks[:10]), tasks[10:], **settings).bound
    later = meta.make_regressor().fit(WEEKS[:SHOTS], [0, 0]).predict(WEEKS[SHOTS:])
    return bound, LOSSES[loss](later - SERIES[:, SHOTS:]).mean()


def one_task(world, random):
    meta = learner().fit(world.sample(10, random))
    tasks = [task for task in world.sample(60, random) if len(task[1]) > SHOTS]
    X, y = tasks.pop()
    bound = certify(meta, tasks, n_shots=SHOTS, delta=DELTA, method="conformal").bound
    errors = meta.make_regressor().fit(X[:SHOTS], y[:SHOTS]).predict(X[SHOTS:]) - y[SHOTS:]
    return bound, np.mean(errors**2) - 1e-12  # This world's errors tie, up to rounding.


def stability(world, form, random):
    tasks = world.sample(200, random)
    meta = learner(mu=0.3, lam=0.5).fit(tasks)
    smallest = int(world.sizes.min())
    bound = certify_by_stability(meta, tasks, delta=DELTA, min_task_size=smallest, form=form).bound
    return bound, world.risk(meta, lambda size: size)


def sieve(world, method, random):
    is_held_out = method != "stability"
    sizes = {"n_shots": SHOTS} if is_held_out else {"min_task_size": int(world.sizes.min())}
    grid = {"mu": [0, 0.5], "lam": [0.1, 0.5]}
    search = SieveSearchCV(
        learner(), grid, bound=make_bound_scorer(method=method, **sizes), delta=DELTA
    )
    search.fit(world.sample(120, random))
    shots = (lambda size: SHOTS) if is_held_out else (lambda size: size)
    return search.certificate_.bound, world.risk(search.best_estimator_, shots, SHOTS * is_held_out)


def large_penalty(form, random):
    """The bare formula, as certify_by_stability refuses the printed one here."""
    tasks = ALL_OR_NOTHING.sample(51, random)
    meta = learner(mu=0, lam=1000).fit(tasks)
    errors = np.full(51, -make_empirical_scorer()(meta, tasks))
    settings = {"lam": 1000, "mu": 0, "min_task_size": 10, "delta": DELTA, "form": form}
    bound = bounds.cp_transfer_bound(errors, 10, **settings)
    return bound, ALL_OR_NOTHING.risk(meta, lambda size: size)


class Digit(RegressorMixin, BaseEstimator):
    """Predicts one binary digit of x, which is a fair coin that knows nothing of y."""

    def __init__(self, place=1):
        self.place = place

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return np.floor(X[:, 0] * 2**self.place) % 2


def search_among_coins(corrected, random):
    tasks = [(random.random((2, 1)), np.zeros(2)) for _ in range(14)]
    scorer = make_bound_scorer(method="kl", n_shots=1, n_draws=1, delta=DELTA)
    places = range(1, 41)
    if corrected:
        search = SieveSearchCV(
            Digit(), {"place": places}, bound=scorer, delta=DELTA, target_range=(0, 1)
        )
        return search.fit(tasks).certificate_.bound, 0.5
    return -max(scorer(PerTaskLearner(Digit(p), target_range=(0, 1)), tasks) for p in places), 0.5


def _in_every_world():
    for name, world in WORLDS.items():
        for method in ["betting", "hoeffding", "kl", "bernstein"]:
            yield f"{method}, {name}", partial(held_out, world, method)
        yield f"leave-one-out, {name}", partial(leave_one_out, world)
        yield f"paired, {name}", partial(paired, world)
        for loss in ["absolute", "miss"]:
            yield f"{loss}, {name}", partial(other_loss, world, loss, False)
            yield f"paired {loss}, {name}", partial(other_loss, world, loss, True)
        for loss in ["squared", "absolute"]:
            yield f"stages, {loss}, {name}", partial(in_stages, world, loss)
        yield f"conformal, {name}", partial(one_task, world)
        yield f"stability, {name}", partial(stability, world, "tight")
        yield f"sieve by betting, {name}", partial(sieve, world, "betting")
        yield f"sieve by stability, {name}", partial(sieve, world, "stability")


SOUND = {
    **dict(_in_every_world()),
    "stability as repaired": partial(stability, WORLDS["equal sizes"], "repaired"),
    "stability as printed, where proven": partial(stability, WORLDS["equal sizes"], "printed"),
    "stability at lam = 1000": partial(large_penalty, "tight"),
    "sieve among 40 coins": partial(search_among_coins, True),
    "stages that differ widely": partial(erratic_stages, False),
    "misses by a half split": half_split,
    **{
        f"{scenario.__name__.replace('_', ' ')}, {kind}": partial(scenario, kind)
        for scenario in [most_tasks, tasks_won, monitor]
        for kind in ["ties", "unequal sizes", "sorted"]
    },
    "stages, hard tasks first": partial(sorted_by_difficulty, True, -1),
    "stages, hard tasks last": partial(sorted_by_difficulty, True, 1),
    **{
        f"{how}, sorted from {first}": partial(sorted_by_level, how, direction)
        for how in ["stages", "sieve by misses"]
        for first, direction in [("hardest", -1), ("easiest", 1)]
    },
    **{
        f"{how}, first rows": partial(first_rows, how, "auto")
        for how in ["stages", "absolute", "miss"]
    },
}
UNSOUND = {
    "stability as printed, at lam = 1000": partial(large_penalty, "printed"),
    "uncorrected search among 40 coins": partial(search_among_coins, False),
    "a refit in place of the stages": partial(erratic_stages, True),
    "stages in order, hard tasks first": partial(sorted_by_difficulty, False, -1),
    "stages under the miss loss": averaged_misses,
    "stages by random rows, used on first": partial(first_rows, "stages", "random"),
}


def trial(scenario, random):
    """Draw again after a false alarm: these worlds' tasks are often equal by chance."""
    try:
        return scenario(random)
    except ValueError as error:
        if "assume_unseen=True" not in str(error):
            raise
        return scenario(random)


def run(scenario, n_trials, seed=0):
    """Return each trial's bound and the true value."""
    random = np.random.default_rng(seed)
    return np.array([trial(scenario, random) for _ in range(n_trials)]).T


# The table's lines. Each shows the worst of the scenarios whose names start with its pattern.
SOUND_LINES = {
    '`method="betting"`': "betting",
    '`"hoeffding"`, `"kl"` and `"bernstein"`': "hoeffding|kl|bernstein",
    "leave-one-out": "leave-one-out",
    "the absolute error, and the share of misses": "absolute|miss,",
    "the gain over a baseline, under each loss": "paired",
    "conformal, for one task": "conformal",
    "`certify_by_stability`": "stability(,| as)",
    "the stability bound at `lam=1000`": "stability at",
    "`SieveSearchCV`, also on sorted tasks": "sieve by",
    "`SieveSearchCV` among 40 learners that guess": "sieve among",
    "`CertifiedLearner`, the mean error, also on sorted tasks and first rows": "stages|misses by",
    "`CertifiedLearner`, the error of most tasks": "most tasks",
    "`CertifiedLearner`, the share of tasks won": "tasks won",
    "`CertificateMonitor`, an alarm within 120 tasks when the claim is just true": "monitor",
}
UNSOUND_LINES = {
    "the stability bound as published, at `lam=1000`, which we refuse": "stability",
    "a search among 40 learners with no correction": "uncorrected",
    "a refit on all tasks in place of the stages' average": "a refit",
    "stages without shuffling, when the hard tasks come first": "stages in order",
    'stages under `loss="miss"`, in place of a half split': "stages under",
    "stages scored after random rows, and used after first ones": "stages by random",
}
# More trials for the lines whose rates come near DELTA.
N_TRIALS, MORE_TRIALS = (
    200,
    {"conformal": 2000, "most tasks": 500, "tasks won": 500, "monitor": 500},
)


@table
def false_certificates(options):
    """How often certificates are false. --sets takes scenarios, such as "monitor, ties"."""
    picked, found = options.pick(SOUND | UNSOUND), {}
    for prefix, lines, known in [("", SOUND_LINES, SOUND), ("unsound: ", UNSOUND_LINES, UNSOUND)]:
        for label, pattern in lines.items():
            n_trials = options.trials or MORE_TRIALS.get(pattern, N_TRIALS)
            names = [name for name in known if name in picked and re.match(pattern, name)]
            runs = (run(known[name], n_trials) for name in names)
            if rates := [np.mean(truth > bound) for bound, truth in runs]:
                found[prefix + label] = {"trials": f"{n_trials:,}", "false in": max(rates)}
    return markdown("certificate", found, "{:.1%}")
