"""How often fresh tasks are refused as seen or copied, and how often real copies are.

The test suite runs the same worlds with fewer trials.
"""

from functools import cache, partial

import numpy as np

from benchmarks.report import markdown, table
from sklearn_meta._data.sources import read_tasks
from sklearn_meta._episodes.seen import Seen, refuse_copies
from sklearn_meta.datasets import load_chem97

SIZES = [(5, 5), (200, 5), (20, 20), (200, 200)]


def on_one_design(targets):
    design = np.arange(targets.shape[1], dtype=float)[:, None]
    return [(design, y.astype(float)) for y in targets]


def measurements(n_tasks, random, share_zero=0.0, n_rows=8):
    targets = random.normal(size=(n_tasks, n_rows))
    return on_one_design(targets * (random.random((n_tasks, 1)) >= share_zero))


def raters(n_tasks, random, n_items=6, n_levels=5, noise=1.0):
    """Items differ in appeal and raters in generosity; little noise leaves few patterns."""
    liking = np.linspace(-1, 1, n_items) + random.normal(size=(n_tasks, 1))
    liking = liking + noise * random.normal(size=(n_tasks, n_items))
    return on_one_design(np.digitize(liking, np.linspace(-2, 2, n_levels + 1)[1:-1]))


def pupils(n_tasks, random):
    """Twenty answers of five kinds; one pupil in fifty gives the answer key."""
    key, answers = np.arange(20) % 5, random.integers(5, size=(n_tasks, 20))
    return on_one_design(np.where(random.random((n_tasks, 1)) < 0.02, key, answers))


def parties(n_tasks, random):
    """Ten parties answer twelve questions, and members stray from the line now and then."""
    lines = np.random.default_rng(0).integers(3, size=(10, 12))[random.integers(10, size=n_tasks)]
    strays = random.random(lines.shape) < 0.1
    return on_one_design(np.where(strays, random.integers(3, size=lines.shape), lines))


def rare_events(n_tasks, random):
    return on_one_design(random.poisson(random.gamma(0.5, 0.5, (n_tasks, 1)), (n_tasks, 12)))


def small_grids(n_tasks, random):
    sizes = random.integers(1, 6, n_tasks)
    return [(random.integers(4, size=(m, 1)), random.integers(3, size=m)) for m in sizes]


def coin_tosses(n_tasks, random):
    return [(np.ones((30, 1)), y) for y in random.integers(2, size=(n_tasks, 30))]


def questionnaires(n_tasks, random):
    """Each person gets one of 300 forms, of six yes-or-no items."""
    forms = random.integers(300, size=n_tasks)
    return [(np.c_[np.full(6, form), np.arange(6)], random.random(6) < 0.3) for form in forms]


def windows(n_tasks, random):
    """Six days in a row, from any of a thousand, on which something rarely happens."""
    starts = random.integers(1000, size=n_tasks)
    return [(start + np.arange(6)[:, None], random.random(6) < 0.1) for start in starts]


def yes_or_no(n_tasks, random):
    return [(random.normal(size=(6, 2)), random.random(6) < 0.3) for _ in range(n_tasks)]


@cache
def _schools():
    return load_chem97().tasks


def schools(n_tasks, random):
    return [_schools()[i] for i in random.choice(len(_schools()), n_tasks, replace=False)]


WORLDS = {
    "measurements on one design": measurements,
    "the same, 1% all zero": partial(measurements, share_zero=0.01),
    "the same, 30% all zero": partial(measurements, share_zero=0.3),
    "6 ratings of 1 to 5": raters,
    "20 ratings of 1 to 10": partial(raters, n_items=20, n_levels=10),
    "20 consistent ratings": partial(raters, n_items=20, noise=0.1),
    "10 yes-or-no items": partial(raters, n_items=10, n_levels=2),
    "20 answers, 2% perfect": pupils,
    "ten parties": parties,
    "rare events": rare_events,
    "1 to 5 rows on a grid": small_grids,
    "30 tosses of a coin": coin_tosses,
    "300 questionnaires": questionnaires,
    "6 days of 1,000": windows,
    "yes or no, own rows": yes_or_no,
    "Chem97 schools": schools,
}


def is_refused(past, new):
    """Apply the checks of certify and calibrate, without the cost of learning."""
    record, tasks = Seen.of(read_tasks(past)), read_tasks(new).take()
    try:
        record.refuse_overlap(tasks, None)
        refuse_copies(tasks, record)
    except ValueError:
        return True
    return False


MISTAKES = {
    "the past tasks again": lambda past, new, random: past,
    "half of them past": lambda past, new, random: past[:100] + new[:100],
    "each twice": lambda past, new, random: new * 2,
    "20, a hundred times": lambda past, new, random: new[:20] * 100,
    "20, resampled": lambda past, new, random: [new[i] for i in random.integers(20, size=200)],
    "one past task": lambda past, new, random: [*new, past[0]],
}


def false_alarms(world, sizes, n_trials):
    random = np.random.default_rng(0)
    samples = (world(sum(sizes), random) for _ in range(n_trials))
    return np.mean([is_refused(tasks[: sizes[0]], tasks[sizes[0] :]) for tasks in samples])


def caught(world, mistake, n_trials):
    random = np.random.default_rng(0)
    samples = (world(400, random) for _ in range(n_trials))
    return np.mean([is_refused(t[:200], mistake(t[:200], t[200:], random)) for t in samples])


@table
def seen_tasks(options):
    """How often fresh and copied tasks are refused. --sets takes kinds of task."""
    n_trials, names = options.trials or 500, options.pick(WORLDS)
    fresh = [max(false_alarms(WORLDS[name], each, n_trials) for each in SIZES) for name in names]
    cases = {"fresh tasks, which should pass": (fresh, np.argmax(fresh))}
    for label, mistake in MISTAKES.items():
        shares = [caught(WORLDS[name], mistake, max(n_trials // 5, 1)) for name in names]
        cases[label] = shares, np.argmin(shares)
    found = {
        label: {"refused, on average": np.mean(shares), "for the worst kind": shares[worst]}
        for label, (shares, worst) in cases.items()
    }
    return markdown("tasks given", found, "{:.1%}")
