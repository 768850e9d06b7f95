"""How tight certificates are, and how well calibrated intervals cover, on real tasks."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import RidgeCV

from benchmarks.costs import timed
from benchmarks.data import N_SHOTS, split
from benchmarks.report import markdown, table
from benchmarks.scoring import adapted, covered
from sklearn_meta import (
    BayesianMetaRidge,
    CertificateMonitor,
    CertifiedLearner,
    MetaRidge,
    MetaRidgeCV,
    certify,
)
from sklearn_meta.datasets import load_chem97

LEAST_OTHERS, MOST_OTHERS, WATCHED = 18, 300, 60


def delay(meta, tasks):
    """Count the tasks until the alarm, if their distances from the prior mean are doubled."""
    monitor = CertificateMonitor(meta, assume_unseen=True)
    for count, (X, y) in enumerate(tasks, 1):
        if monitor.update([(X, 2 * y - meta.chorus_.prior_mean(X))]).alarm_:
            return count
    return np.inf


def certified_share(rows, size, seed):
    rows = rows.sample(frac=1, random_state=seed).groupby("task").head(100)
    groups = [each for _, each in rows.groupby("task") if len(each) > N_SHOTS]
    groups = [groups[i] for i in np.random.default_rng(seed).permutation(len(groups))]
    tasks = [split(each.drop(columns="task")) for each in groups[: size + MOST_OTHERS]]
    if len(tasks) < size + LEAST_OTHERS:
        return {}
    past, new = tasks[:size], tasks[size:]
    meta, whole = CertifiedLearner(BayesianMetaRidge()).fit(past), BayesianMetaRidge().fit(past)
    claim = meta.certificate_
    own, best = (
        certify(each, new, share=claim.share, delta=0.5, assume_unseen=True).estimate
        for each in (meta, whole)
    )
    alarm = delay(meta, (new * MOST_OTHERS)[:MOST_OTHERS]) if size == WATCHED else np.nan
    return {
        "share": claim.share,
        "bound": claim.bound / best,
        "price": own / best - 1,
        "alarm": alarm,
    }


@table
def most_tasks(options):
    """How tight the bound on most tasks' error is, and how soon the monitor sounds."""
    sets, found = {name: options.read(name) for name in options.sets("", "grouped")}, {}
    columns = {
        "bound": ("bound over the plain fit's RMSE", ".2f"),
        "price": ("price of learning from half", "z.0%"),
        "alarm": ("tasks until the alarm", ".0f"),
    }
    for size in [30, 60, 200]:
        seeds = range(options.trials or 5)
        medians = {
            name: pd.DataFrame([certified_share(rows, size, seed) for seed in seeds]).median()
            for name, rows in sets.items()
        }
        if (medians := pd.DataFrame(medians).T.dropna(how="all")).empty:
            continue
        found[size] = {"share": f"{medians['share'].min():.0%}", "sets": str(len(medians))}
        for key, each in medians[list(columns)].dropna(axis=1).items():
            header, style = columns[key]
            found[size][header] = f"{each.median():{style}} ({each.idxmax()}, {each.max():{style}})"
    return markdown("tasks", found)


def coverage_and_width(regressor, tasks, n_shots=5, coverage=0.9):
    """Average over tasks, each learning from its first rows and predicting the rest."""
    results = []
    for X, y in tasks:
        low, high = (
            regressor.fit(X[:n_shots], y[:n_shots]).predict_interval(X[n_shots:], coverage).T
        )
        results.append([np.mean((low <= y[n_shots:]) & (y[n_shots:] <= high)), np.mean(high - low)])
    return np.mean(results, axis=0)


@table
def held_out_bounds(options):
    """Bounds on the mean error of Chem97's schools, from held-out ones."""
    chem97, random, found = load_chem97(), np.random.default_rng(0), {}
    schools = [chem97.tasks[i] for i in random.permutation(len(chem97.tasks))]
    past, new = schools[: len(schools) // 2], schools[len(schools) // 2 :]
    meta = BayesianMetaRidge(target_range=chem97.target_range).fit(past)
    for method in ["betting", "bernstein", "kl", "hoeffding"]:
        claim = certify(meta, new, n_shots=N_SHOTS, method=method)
        found[f'squared error, `method="{method}"`'] = claim.bound, claim.estimate
    claim = certify(meta, new, n_shots=N_SHOTS, baseline=RidgeCV(np.logspace(-2, 4, 13)))
    found["gain over per-school ridge"] = -claim.bound, -claim.estimate
    rows = {
        name: {"95% bound": bound, "observed": observed, "ratio": bound / observed}
        for name, (bound, observed) in found.items()
    }
    regressor = meta.calibrate(new[::2], n_shots=N_SHOTS).make_regressor()
    orders = [(X, y, random.permutation(len(y))) for X, y in new[1::2] if len(y) > N_SHOTS]
    coverage, width = coverage_and_width(regressor, [(X[o], y[o]) for X, y, o in orders], N_SHOTS)
    rows["coverage of calibrated 90% intervals"] = {"observed": f"{coverage:.1%}"}
    rows["their mean width"] = {"observed": width}
    return markdown("quantity", rows, "{:.2f}")


@table
def staged_bounds(options):
    """Bounds on the mean error of Chem97's schools, with none set aside."""
    data, found = load_chem97(), {}
    schools = [task for task in data.tasks if len(task[1]) > N_SHOTS]
    meta = BayesianMetaRidge(target_range=data.target_range)

    def measure(n_tasks, seed):
        order = np.random.default_rng(seed).permutation(len(schools))
        own, others = ([schools[i] for i in part] for part in np.split(order, [n_tasks]))
        seconds, staged = timed(CertifiedLearner(meta).fit, own)
        plain_seconds, plain = timed(clone(meta).fit, own)
        claim, half = staged.certificate_, clone(meta).fit(own[: n_tasks // 2])
        return {
            "95% bound": claim.bound,
            "a half split's": certify(half, own[n_tasks // 2 :]).bound,
            "bound over the observed error": claim.bound / claim.estimate,
            "error on other schools": -staged.score(others) if others else np.nan,
            "a plain fit's": -plain.score(others) if others else np.nan,
            "time over a plain fit's": seconds / plain_seconds,
        }

    for n_tasks, n_repeats in [(60, 10), (200, 10), (1000, 3), (len(schools), 3)]:
        seeds = range(options.trials or n_repeats)
        found[f"{n_tasks:,}"] = dict(pd.DataFrame([measure(n_tasks, s) for s in seeds]).mean())
    return markdown("schools", found, "{:.2f}", {"time over a plain fit's": "{:.1f}"})


@table
def cross_fitted(options):
    """The coverage of 90% intervals that are calibrated with no tasks set aside."""
    names, seeds = options.sets("grouped"), range(options.trials or 5)

    @cache
    def coverage(learner, name, seed, n_past):
        rows = options.read(name).sample(frac=1, random_state=seed).groupby("task").head(150)
        rows = rows[rows.groupby("task")["y"].transform("size") > N_SHOTS]
        ids = np.random.default_rng(seed).permutation(np.unique(rows["task"]))
        if n_past > len(ids) - 5:
            return coverage(learner, name, seed, len(ids) - 5)
        past, new = (rows[rows["task"].isin(part)] for part in (ids[:n_past], ids[n_past:][:300]))
        meta = learner(task="task").fit(*split(past)).calibrate(*split(past), cv=5)
        is_asked = new.groupby("task").cumcount() >= N_SHOTS
        return covered(adapted(meta, new[~is_asked]), new[is_asked]).mean()

    def summary(learner, n_past):
        each = np.mean([[coverage(learner, name, s, n_past) for name in names] for s in seeds], 0)
        return f"{each.mean():.1%} ({each.min():.0%} to {each.max():.0%})"

    learners = [BayesianMetaRidge, MetaRidge, MetaRidgeCV]
    found = {n: {f"`{L.__name__}`": summary(L, n) for L in learners} for n in [30, 100]}
    return markdown("past tasks", found)
