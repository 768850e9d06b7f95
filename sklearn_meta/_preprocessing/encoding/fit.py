"""Learn the default encoding from the past rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.hashes import fold_by_content
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._preprocessing.encoding import crossed
from sklearn_meta._preprocessing.encoding.categories import Indicators, TargetEncoding
from sklearn_meta._preprocessing.encoding.coding import Blank, Coding
from sklearn_meta._preprocessing.encoding.contents import Contents
from sklearn_meta._preprocessing.encoding.encoder import Encoder
from sklearn_meta._preprocessing.encoding.imputer import Imputer, precision_of
from sklearn_meta._preprocessing.encoding.intercepts import Intercepts, scatter
from sklearn_meta._preprocessing.encoding.seasons import Dates
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import FitWarning

# A category with more levels than this is target encoded.
MAX_INDICATORS = 20
# Covariances are not computed for more encoded columns than this, as their cost is quadratic.
_MAX_RELATED = 256
_NO_EFFECT = TargetEncoding((), np.empty((0, 1)))


def fit_encoder(shards: Shards, template: Table, all_indicators: bool) -> Encoder:
    """Choose each column's coding, and fit the imputer and the target encodings.

    ``template`` has the features' types. ``all_indicators`` one-hot encodes every category.
    """
    contents = _read_contents(shards)
    n_columns = template.shape[1]
    codings: tuple[Coding | None, ...] = ()
    if tables.is_frame(template):
        most = np.inf if all_indicators else MAX_INDICATORS
        codings = tuple(_coding(j, contents, most) for j in range(n_columns))
    encoder, own = _fit_codings(shards, codings, contents)
    as_indicators = {}
    for j in own:
        if len(labels := contents.levels[j].labels) <= _MAX_RELATED:
            as_indicators[j] = Indicators(tuple(labels), **_facts(j, contents))
        else:
            warn(
                f"The {len(labels):,} levels of {tables.column_label(template, j)} act differently "
                "in each task, but only what tasks share is learned of so many. To learn the "
                "rest, add the column to task=[...], or merge its levels.",
                FitWarning,
            )
    if as_indicators:
        codings = tuple(as_indicators.get(j, each) for j, each in enumerate(codings))
        encoder, _ = _fit_codings(shards, codings, contents)
    return encoder


def _fit_codings(
    shards: Shards, codings: tuple[Coding | None, ...], contents: Contents
) -> tuple[Encoder, list[int]]:
    """Return the encoder, and the columns of many levels whose effects differ between tasks."""
    observed, n_columns = contents.observed, len(contents.observed.counts) - 1
    encoder = Encoder(codings if any(codings) else ())
    encoder = replace(encoder, imputer=(imputer := _mean_imputer(encoder, contents)))

    # The random-intercept model uses all encoded columns, or none if there are too many.
    width = len(encoder.owners(n_columns))
    center = np.pad(imputer.center, (0, len(imputer.marked)))
    rows = partial(_centred, center if width <= _MAX_RELATED else None, observed.means[-1])
    sums = shards.sum(partial(_scatter, encoder, rows), "relate columns")
    if not all(np.isfinite(each).all() for each in sums):
        return encoder, []  # The caller's later checks report which column overflows.
    rough = Intercepts.of(*sums)
    encoder = _with_indicator_variances(replace(encoder, level_ratio=rough.ratio), rough)
    if len(imputer.marked) and width <= _MAX_RELATED:
        encoder = replace(encoder, imputer=_regression_imputer(encoder, n_columns, rough))
    return _with_effects(encoder, shards, rows, rough, contents)


def _contents(as_text: frozenset[int], tasks: Tasks) -> Any:
    return (Contents.of(tasks, as_text),)


def _read_contents(shards: Shards) -> Contents:
    (contents,) = shards.sum(partial(_contents, frozenset()), "read columns")
    # Text among numbers may occur in only one shard; all shards must then read the column as text.
    mixed = [j for j, kinds in contents.kinds.items() if {tables.CATEGORY} < kinds]
    if mixed:
        (contents,) = shards.sum(partial(_contents, frozenset(mixed)), "read columns")
    return contents


def _coding(j: int, contents: Contents, most: float) -> Any:
    observed, kinds = contents.observed, contents.kinds.get(j, frozenset())
    if observed.counts[j] == 0:
        return Blank()
    if kinds == {tables.DURATION}:
        return Dates(tables.DURATION)
    if kinds == {tables.DATE}:
        waves = contents.calendars[j].waves(observed.high[j] - observed.low[j])
        # No past row bounds what a new part of a cycle does, so it may span the targets' range.
        variance = ((observed.high[-1] - observed.low[-1]) / 2) ** 2
        return Dates(
            tables.DATE, contents.zones[j], waves, contents.calendars[j].seen(waves), variance
        )
    if kinds != {tables.CATEGORY}:
        return None
    tally = contents.levels[j]
    labels = tally.labels
    facts = _facts(j, contents)
    if len(labels) <= most:
        return Indicators(tuple(labels), **facts)
    is_row_id = (tally.n_tasks == 1).all() and (tally.weights <= 1).all()
    return _NO_EFFECT if is_row_id else TargetEncoding(tuple(labels), np.empty((0, 1)), **facts)


def _facts(j: int, contents: Contents) -> dict[str, Any]:
    tally = contents.levels[j]
    novelty = float(tally.weights[tally.n_tasks == 1].sum() / tally.weights.sum())
    return {"has_missing": bool(contents.observed.n_gaps[j]), "novelty": novelty}


def _mean_imputer(encoder: Encoder, contents: Contents) -> Imputer:
    observed = contents.observed
    means, has_gaps = observed.means[:-1], observed.n_gaps[:-1] > 0
    if not encoder.codings:
        return Imputer(means, np.flatnonzero(has_gaps))
    center, starts = np.zeros(encoder.starts[-1]), encoder.starts[:-1]
    center[starts] = np.where(
        [isinstance(each, TargetEncoding) for each in encoder.codings], 0, means
    )
    for j, coding in enumerate(encoder.codings):
        has_gaps[j] &= coding is None or isinstance(coding, Dates)
        if isinstance(coding, Indicators):
            shares = contents.levels[j].weights / observed.counts[-1]
            shares = np.append(shares, 1 - shares.sum())[: coding.n_levels]
            center[starts[j] : starts[j] + len(shares)] = shares
    return Imputer(center, starts[has_gaps])


def _centred(center: Array | None, y_center: float, encoder: Encoder, tasks: Tasks) -> Tasks:
    rows = encoder(tasks.X, tasks.locate)
    rows = np.empty((len(tasks.y), 0)) if center is None else tables.to_dense(rows) - center
    return tasks.with_data(rows, tasks.y - y_center)


def _scatter(encoder: Encoder, rows: Any, tasks: Tasks) -> Any:
    with np.errstate(over="ignore", invalid="ignore"):
        return scatter(rows(encoder, tasks))


def _with_indicator_variances(encoder: Encoder, rough: Intercepts) -> Encoder:
    """Set the variance of a new level's effect from the variance of the past levels' effects."""
    slopes, y_variance = rough.slopes / rough.scale[:-1], rough.scale[-1] ** 2
    codings = list(encoder.codings)
    for j, coding in enumerate(codings):
        if isinstance(coding, Indicators):
            own = slice(1 + encoder.starts[j], 1 + encoder.starts[j + 1])
            # With only one past level, fall back on the total unexplained variance.
            variance, is_task_level = rough.noise * (1 + rough.ratio), False
            if (count := len(slopes[own])) > 1:
                variance = slopes[own].var(ddof=1) * (1 + 1 / count)
                is_task_level = bool(rough.is_task_level[own].all())
            variances = np.array([y_variance * variance])
            codings[j] = replace(coding, variances=variances, is_task_level=is_task_level)
    return replace(encoder, codings=tuple(codings))


def _regression_imputer(encoder: Encoder, n_columns: int, rough: Intercepts) -> Imputer:
    """Fit an imputer that conditions on the other columns. ``rough`` used mean imputation."""
    assert encoder.imputer is not None
    width, n_rows, owners = (
        len(encoder.imputer.center),
        rough.products[0, 0],
        encoder.owners(n_columns),
    )
    coded, marks = slice(1, 1 + width), slice(1 + width, -1)
    products = rough.products * rough.scale * rough.scale[:, None]
    is_marked_by = owners[:width, None] == owners[width:]
    n_gaps = is_marked_by @ products[marks, 0]
    both = is_marked_by @ products[marks, marks] @ is_marked_by.T
    counts = np.maximum(n_rows - n_gaps - n_gaps[:, None] + both, 0)
    scale = np.sqrt(np.diag(products)[coded] / np.maximum(np.diag(counts), 1e-300))
    inverse = np.divide(1, scale, np.zeros(width), where=scale > 0)
    # A column that is constant within every task stays so only under mean imputation.
    stays_apart = rough.is_task_level[coded] & (n_gaps > 0)
    correlated = products[coded, coded] * inverse * inverse[:, None]
    precision = precision_of(correlated, counts, stays_apart)
    slopes = rough.scale[-1] * rough.slopes[coded] / rough.scale[coded] * scale
    variances = (slopes**2 / np.diag(precision) * ~stays_apart) @ is_marked_by
    usual = float(variances @ products[marks, 0] / n_rows)
    return Imputer(
        encoder.imputer.center, encoder.imputer.marked, scale, precision, variances, usual
    )


def _coded(encoder: Encoder, rows: Any, scale: Array, many: dict[int, Any], tasks: Tasks) -> Tasks:
    """Return the rows that :func:`crossed.fit_crossed` takes."""
    centred, first, codes = rows(encoder, tasks), 0, []
    for j, coding in many.items():
        codes.append(first + coding.codes(tables.get_column(tasks.X, j)))
        first += coding.n_levels
    folds = tasks.per_row(fold_by_content(tasks, crossed.N_FOLDS))
    X = np.column_stack([np.ones(len(folds)), centred.X / scale[1:-1], *codes, folds])
    return tasks.with_data(X, centred.y / scale[-1])


def _with_effects(
    encoder: Encoder, shards: Shards, rows: Any, rough: Intercepts, contents: Contents
) -> tuple[Encoder, list[int]]:
    codings = list(encoder.codings)
    many = {
        j: each
        for j, each in enumerate(codings)
        if isinstance(each, TargetEncoding) and each.labels
    }
    if not many:
        return encoder, []
    coded = shards.then(partial(_coded, encoder, rows, rough.scale, many)).kept()
    fit = crossed.fit_crossed(coded, rough, [each.n_levels for each in many.values()])
    y_scale, unknown = rough.scale[-1], fit.posterior_variances()
    for index, (j, coding) in enumerate(many.items()):
        codings[j], own, variance = _NO_EFFECT, fit.owners == index, fit.variances[index]
        if variance:
            # The learned noise already includes the out-of-fold error of a past row's effect.
            n_tasks, weights = contents.levels[j].n_tasks, contents.levels[j].weights
            prior = fit.information[own][: len(weights)] * (1 - 1 / n_tasks) * variance / fit.noise
            usual = np.average(variance / (1 + prior), weights=weights)
            codings[j] = replace(
                coding,
                effects=y_scale * fit.effects[own],
                variance=float(y_scale**2 * variance),
                variances=y_scale**2 * (np.append(unknown[own], variance) - usual),
                is_task_level=bool(fit.is_task_level[index]),
            )
    differing = np.array(list(many))[crossed.differ_by_task(coded, fit)].tolist()
    return replace(encoder, codings=tuple(codings), level_ratio=fit.ratio), differing
