"""Turn the plain data of format 2 into that of format 3."""

from collections.abc import Callable, Collection
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import block_diag

from sklearn_meta._persistence.parts import TAG, is_open, is_packed, pack
from sklearn_meta._utils.typing import Array

Data: TypeAlias = dict[str, Any]
# Under this key a part's old data holds its new data, so that what was shared stays shared.
_MIGRATED = "sklearn_meta format 3"
_TAGS = {
    "ceiling": "truncation",
    "effects": "target_encoding",
    "gaps": "imputer",
    "guard": "outlier_model",
    "held": "labelled_rows",
    "pages": "chunks",
    "past": "out_of_fold",
    "refined_prior": "mixture_prior",
    "stranger": "heavy_tail",
}
_FIELDS = {
    "blunders": "outliers",
    "ceiling": "truncation",
    "gaps": "imputer",
    "guard": "outliers",
    "held": "rows",
    "pages": "chunks",
    "root": "factor",
    "stranger": "heavy_tail",
}
# The attributes that a file may lack, by the name of the class that has them now.
_DEFAULTS: dict[str, Data] = {
    "BayesianMetaRidge": {
        "likelihood": "gaussian",
        "exposure": None,
        "trials": None,
        "robust": True,
        "learn_kernel": False,
        "n_components": "auto",
        "max_samples": "auto",
        "seasons": "auto",
    },
    "CertifiedLearner": {"share": None, "baseline": None},
    "CPClassifier": {"classes": None},
    "Learner": {"_fitted_params": {}},
    "TableEstimator": {"_task_values": {TAG: "task_values"}},
}


def model_data(chorus: Any) -> Data:
    """Return the packed model of a loaded chorus, which is loaded before the object holding it."""
    return pack(vars(chorus)["_model"])


def _part(tag: str, **fields: Any) -> Data:
    return {TAG: tag, **fields}


def _ragged(sizes: Any, *arrays: Array) -> Data:
    return _part("ragged", offsets=np.append(0, np.cumsum(sizes)), arrays=arrays)


def _with_outlier_model(prior: Data) -> None:
    """Move the heavy tail to the prior. Suspicion begins where the old rule's usual gap ended."""
    if old := prior.get("outliers"):
        usual, prior["heavy_tail"] = old.get("usual") or 1.0, old.get("heavy_tail")
        tail = {"start": 1.125 * usual, "scale": usual / 8, "far": 1.25 * usual}
        if prior["likelihood"][TAG] == "bernoulli":  # No label can be an outlier.
            tail["start"] = np.inf
        fixed = {"discounts": old["discounts"], "mass": 0.002, "rate": 0.05}
        prior["outliers"] = _part("outlier_model", **fixed, **tail)


def _with_unlabelled(prior: Data) -> None:
    _with_outlier_model(prior)
    mean, scale = prior.pop("first_mean"), prior.pop("first_scale")
    prior["unlabelled"] = _part("unlabelled", mean=mean, scale=scale)


def _directions(fit: Data, factor: Any, mu: float | None) -> Array:
    """Restate one component's loadings on its kernel's features as rows on the basis."""
    loadings = fit["loadings"][0, 0].T
    n_base = loadings.shape[1] - factor.shape[1]
    directions = (1 if mu is None else mu**0.5) * (loadings[:, n_base:] @ factor.T)
    directions[:, :n_base] += (0 if mu is None else (1 - mu) ** 0.5) * loadings[:, :n_base]
    return directions if fit["dual"] is None else np.hstack([directions, fit["dual"][0, 0].T])


def _one_posterior(adapted: Data, solution: Data) -> Data:
    """Join the fits of all components. A classifier has one posterior for each of its targets."""
    prior = model_data(adapted["chorus"])["prior"]
    mu = prior.get("mu") if adapted["mu"] is None else adapted["mu"]
    parts, keeps_mean = [(solution, prior["components"], 1.0, 0.0)], adapted.get("keeps_mean", True)
    if heavy := solution.get("strange"):
        share, level = heavy["share"].item(), heavy["level"].item()
        own = heavy["solution"], prior["heavy_tail"]["components"], share, level
        parts = [(solution, prior["components"], max(1 - share, 1e-32), 0.0), own]
    means, directions, gains, shares, noises, scales = [], [], [], [], [], []
    for old, components, share, level in parts:
        for fit, component in zip(old["fits"], components, strict=True):
            directions.append(_directions(fit, component["factor"], mu))
            gains.append(fit["gains"][0, 0])
            means.append(fit["values"][0].mT @ directions[-1])
            means[-1][..., : len(component["mean"])] += keeps_mean * component["mean"]
            means[-1][..., 0] += level
        shape = (1, len(means[-1]), old["penalties"].shape[-1])
        shares.append(share * np.broadcast_to(old["shares"], shape)[0])
        noises.append(np.broadcast_to(old["noises"], shape)[0])
        scales.append(noises[-1][0] / old["penalties"].ravel())
    posterior = _part("posterior", means=np.hstack(means), shares=np.hstack(shares))
    if keeps_mean and np.isfinite(scale := np.hstack(scales)).all():
        owners = np.eye(len(gains)).repeat([each.shape[1] for each in gains], axis=0)
        weights = -block_diag(*gains) * scale
        terms = _ragged([len(weights)], np.vstack(directions), weights)
        posterior["covariance"] = _part(
            "covariance",
            noises=np.hstack(noises),
            scales=(scale[:, None] * owners)[None],
            terms=terms,
        )
    if solution["support"] is not None:
        posterior["support"] = _part(
            "exact_support", X=solution["support_rows"], index=solution["support"][0]
        )
    if history := solution.get("history"):
        rows = [history[name][0, 0] for name in ["time", "y", "weights", "columns"]]
        posterior["latest"] = _part(
            "latest_rows",
            rows=_ragged([len(rows[0])], *rows),
            start=history["start"][0],
            n_rows=np.reshape(history["n_rows"], (1, 1)),
        )
    return posterior


def _with_posterior(adapted: Data) -> None:
    if solution := adapted.pop("solution", None):
        adapted |= {"posterior": _one_posterior(adapted, solution), "n_rows": solution["n_rows"]}


def _covariance(gaussians: list[Data], shares: Array, gaps: Array) -> Data:
    """Convert the old ``spreads`` of a table's one or two Gaussians into one covariance.

    ``gaps`` are those of their means from the overall mean.
    """
    tasks, directions, weights = [], [], []
    for number, spreads in enumerate(gaussians):
        sizes = np.diff(spreads["terms"]["offsets"])
        rows, signed = (each.copy() for each in spreads["terms"]["arrays"])
        # A task with as many rows as columns stored the matrix itself, not its directions.
        is_matrix = np.repeat(sizes == (width := rows.shape[1]), sizes)
        values, vectors = np.linalg.eigh(rows[is_matrix].reshape(-1, width, width))
        rows[is_matrix], signed[is_matrix] = vectors.mT.reshape(-1, width), values.ravel()
        is_mixed = shares[:, number] * gaps[:, number].any(axis=1) > 0
        tasks += [np.arange(len(sizes)).repeat(sizes), np.flatnonzero(is_mixed)]
        directions += [rows, gaps[is_mixed, number]]
        weights += [signed * shares[tasks[-2], number], shares[is_mixed, number]]
    order = np.argsort(task := np.concatenate(tasks), kind="stable")
    arrays = np.vstack(directions)[order], np.concatenate(weights)[order, None]
    noises, scales = (
        np.einsum("tg,gt...->t...", shares, [each[key] for each in gaussians])[:, None]
        for key in ["noises", "scales"]
    )
    terms = _ragged(np.bincount(task, minlength=len(noises)), *arrays)
    return _part("covariance", noises=noises, scales=scales, terms=terms)


def _table_posterior(kept: Data, n_rows: Array) -> Data:
    """Merge the two Gaussians that a table with a forecaster had for each task."""
    gaussians, shares, latest = [kept], np.ones((len(n_rows), 1)), None
    if heavy := kept["forecasts"]:
        gaussians, shares = [kept, heavy], np.column_stack([1 - heavy["shares"], heavy["shares"]])
        facts = {"start": heavy["starts"][:, None], "n_rows": n_rows[:, None]}
        latest = _part("latest_rows", rows=heavy["latest"], **facts)
    mean = shares[:, None] @ (means := np.stack([each["means"] for each in gaussians], axis=1))
    spreads = [each["spreads"] for each in gaussians]
    covariance = spreads[0] and _covariance(spreads, shares, means - mean)
    ones = np.ones((len(mean), 1))
    return _part("posterior", means=mean, shares=ones, covariance=covariance, latest=latest)


def _with_common_path(series: Data) -> None:
    """Restate the slopes of a random walk in time as its values at the knots."""
    terms, calendar = series["terms"], series["terms"]["calendar"]
    rest, of_time, of_age = np.split(
        series["slopes"], [2 - len(calendar) - len(terms["ages"]), 1 - len(terms["ages"])]
    )
    path = np.cumsum(np.append(0, 2 * of_time * np.sqrt(np.diff(calendar) / np.ptp(calendar))))
    terms |= {"center": calendar.mean(), "scale": calendar.std(), "window": np.arange(64)[::-1]}
    terms["is_used"] = np.ones(len(rest) - 3, dtype=bool)
    # Tasks had no slopes of their own in the columns, one set of variances, and no odd rows.
    series |= {"slopes": np.concatenate([rest, of_age, path]), "prior_rows": np.inf}
    series |= {"variances": np.insert(series["variances"], 1, 0), "outlying": np.inf}


def _with_corrections(forecaster: Data) -> None:
    """Use the one correction on both sides of the last time. It had a second forest."""
    old, own = forecaster.pop("correction"), forecaster.pop("own")
    mixing = np.pad(old["mixing"], ((0, 0), (0, 1)))
    starts = zip([mixing, 0 * mixing + np.eye(4)[0]], old["forests"], old["sizes"].T, strict=True)
    candidates = [_part("forecast_candidate", mixing=mixing)]
    candidates += [_part("forecast_candidate", mixing=m, forest=f, sizes=s) for m, f, s in starts]
    variances = forecaster["scale"] ** 2, 0, own["walk"], own["slope"], forecaster.pop("noise")
    new = _part("correction", horizons=old["horizons"], shares=old["shares"])
    new |= {"candidates": tuple(candidates), "variances": np.array(variances)}
    forecaster |= {"within": new, "beyond": new, "scale": _part("target_scale")}
    forecaster["last_time"] = float(forecaster["series"]["terms"]["calendar"][-1])


def _table_posteriors(known: Data, kept: Data) -> Data:
    n_rows = np.concatenate([each["n_rows"] for each in known["facts"]["chunks"]])
    chunks = map(_table_posterior, kept["chunks"], np.split(n_rows, kept["starts"][1:-1]))
    return kept | {"chunks": tuple(chunks)}


def _with_stored(known: Data) -> None:
    kept, held_out = known.pop("kept"), known.pop("held_out", ())
    by_fold = tuple(
        each and _part("fold_posteriors", roster=each["roster"], posteriors=each["stored"]["own"])
        for each in held_out
    )
    for_intervals = (None, *by_fold) if by_fold else ()
    known["stored"] = kept and _part(
        "stored", own=_table_posteriors(known, kept), for_intervals=for_intervals
    )


# Each changes a part's data in place, once the parts inside it are migrated.
_CHANGES: dict[str, Callable[[Data], Any]] = {
    "adapted": _with_posterior,
    "forecaster": _with_corrections,
    "held": lambda rows: rows.pop("sums"),
    "known_tasks": _with_stored,
    "mixture_prior": _with_outlier_model,
    "refined_prior": _with_unlabelled,
    "series": _with_common_path,
    "stranger": lambda tail: tail.pop("least_spread"),
}


def _migrated(value: Any) -> Any:
    if not is_packed(value) or is_open(value):
        return tuple(map(_migrated, value)) if type(value) is tuple else value
    if _MIGRATED not in value:
        tag = value[TAG]
        new = {_FIELDS.get(name, name): _migrated(each) for name, each in value.items()}
        if tag in _CHANGES:
            _CHANGES[tag](new)
        value[_MIGRATED] = new | {TAG: _TAGS.get(tag, tag)}
    return value[_MIGRATED]


def migrate(state: Data, classes: Collection[str]) -> Data:
    """Return a public object's state in format 3, given the names of its class and its bases."""
    defaults = {k: v for name in classes for k, v in _DEFAULTS.get(name, {}).items()}
    return deepcopy(defaults) | {name: _migrated(value) for name, value in state.items()}
