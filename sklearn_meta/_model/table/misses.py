"""Judge the intervals that a table's earlier states gave for the rows that now arrive."""

from dataclasses import replace

import numpy as np

from sklearn_meta._data.ids import find_ids
from sklearn_meta._data.tables import take_rows
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._model.forecast.tracking import COVERAGES, N_HORIZONS, Tracker
from sklearn_meta._model.table.predictor import TablePredictor
from sklearn_meta._utils.warning import quietly


def tracked(tracker: Tracker | None, predictor: TablePredictor, raw: Tasks) -> Tracker | None:
    """Update a tracker with checked tasks that the predictor has yet to be given."""
    model, known = predictor.model, predictor.known
    if (forecaster := model.prior.forecaster) is None:
        return None
    if tracker is None:
        latest = predictor.last_times(np.arange(len(known))).max()
        tracker = Tracker.starting(forecaster.series.terms.step, float(latest))
    time, ids = model.scaling.time(raw.X), raw.per_row(raw.names)
    assert time is not None
    tracker, places = tracker.reaching(float(time.max())), find_ids(known.ids, ids)
    for number, origin in enumerate(tracker.origins.tolist()):
        horizons = tracker.horizons(time, origin)
        if not len(rows := np.flatnonzero((horizons > 0) & (horizons <= N_HORIZONS))):
            continue
        earlier, tasks = predictor, np.unique(places[rows][places[rows] >= 0])
        if len(tasks) and predictor.last_times(tasks).max() > origin:
            earlier = replace(predictor, known=known.until(model, tasks, origin))
        X, task = take_rows(raw.X, rows), find_ids(earlier.known.ids, ids[rows])
        with quietly():
            needed = earlier.distribution(X, task).surprise(raw.y[rows])
            widths = [earlier.widths(X, task, each, conformal=False) for each in COVERAGES]
        tracker = tracker.judging(number, horizons[rows], (needed / widths).T)
    return tracker
