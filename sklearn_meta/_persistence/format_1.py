"""Open format 1, whose files name private modules and classes that no longer exist.

Stub modules give the loader an empty class for each. :func:`migrate` turns the loaded attributes
into format 2's plain data, so nothing here depends on the current classes.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from sklearn_meta._linalg.ridge import psd_sqrt
from sklearn_meta._persistence.format_2 import model_data
from sklearn_meta._persistence.parts import TAG, pack
from sklearn_meta._utils.typing import Array

# The removed modules, and the names that files import from each. Other modules kept their names.
_MODULES = {
    "_chorus": "",
    "_chorus.bases": "ApproximatedBasis ExpansionBasis LinearBasis NystroemBasis PrimedBasis "
    "WideBasis",
    "_chorus.chorus": "Chorus Component",
    "_chorus.columns": "Columns",
    "_chorus.encoding": "Encoder",
    "_chorus.learned": "LearnedBasis Projection",
    "_chorus.posterior": "Fit Model Posterior",
    "_chorus.prototypes": "Prototypes",
    "_chorus.scaling": "Scaling Standardiser",
    "_chorus.space": "Settings Space",
    "_core": "",
    "_core.certificate": "Certificate",
    "_core.conformal": "Calibration",
    "_core.draws": "Protocol",
    "_core.kernels": "Kernel",
    "_core.prior_features": "Features Matern",
    "_core.prior_pooled": "Forest PooledRegressor",
    "_core.saving": "blank",
    "_core.seen": "Seen",
    "_core.sources": "SharedRowsTask",
    "_core.tasks": "Tasks",
    "_estimators.sparse_classifier": "SparseKernelClassifier",
    "_evaluation.single_task": "CompressionScorer MarginScorer RidgeStabilityScorer "
    "SparseKernelScorer SparsityScorer VCScorer",
    "_evaluation.splitting": "TaskKFold",
}
# The classes whose fields are format 2's, and their tags.
_TAGS = {
    "ApproximatedBasis": "approximated_basis",
    "Calibration": "calibration",
    "ExpansionBasis": "expansion_basis",
    "LinearBasis": "linear_basis",
    "NystroemBasis": "nystroem_basis",
    "PooledRegressor": "pooled_regressor",
    "PrimedBasis": "primed_basis",
    "Scaling": "scaling",
    "Seen": "seen",
    "Settings": "settings",
    "Standardiser": "standardiser",
    "Tasks": "tasks",
    "WideBasis": "wide_basis",
}


class _Old:
    """The attributes of an object of one of format 1's private classes."""


def _blank(cls: type, version: int) -> Any:
    return object.__new__(cls)


def provide_modules(public: dict[str, Any]) -> None:
    """Let the old modules be imported. ``public`` holds today's public objects by name."""
    known = public | {"blank": _blank}
    for suffix, names in _MODULES.items():
        module = sys.modules[f"sklearn_meta.{suffix}"] = ModuleType(f"sklearn_meta.{suffix}")
        for name in names.split():
            setattr(module, name, known.get(name) or type(name, (_Old,), {}))


def _part(tag: str, **fields: Any) -> dict[str, Any]:
    return {TAG: tag} | {name: _convert(value) for name, value in fields.items()}


def _convert(value: Any) -> Any:
    """Return format 2's data for a value, cached so that shared objects stay shared."""
    if not isinstance(value, _Old):
        return tuple(map(_convert, value)) if type(value) is tuple else pack(value)
    name, fields = type(value).__name__, vars(value)
    if TAG not in fields:
        fields[TAG] = _part(_TAGS[name], **fields) if name in _TAGS else _CHANGED[name](value)
    return fields[TAG]


def _component(old: Any) -> dict[str, Any]:
    kept = {name: getattr(old, name) for name in ["mean", "factor", "noises", "weights"]}
    return _part("component", **kept)


def _forest(old: Any) -> dict[str, Any]:
    """Convert a forest. In format 2, a leaf is its own successor."""
    nodes = np.arange(len(old.columns), dtype=old.children.dtype)
    kept = {name: value for name, value in vars(old).items() if name != "children"}
    successors = np.where(old.columns[:, None] < 0, nodes[:, None], old.children)
    return _part("forest", **kept, successors=successors)


def _columns(old: Any) -> dict[str, Any]:
    positions, names = (
        () if each is None else (each,) for each in (old.task_position, old.task_name)
    )
    return _part(
        "columns", count=old.count, names=old.names, task_positions=positions, task_names=names
    )


def _encoder(old: Any) -> dict[str, Any]:
    codings = [
        None if each is None else _part("indicators", labels=each) for each in old.categories
    ]
    return _part(
        "encoder", codings=tuple(codings) if any(codings) else (), transformer=old.transformer
    )


def _sampler(old: Any) -> dict[str, Any]:
    return _part("leave_one_out") if old.n_shots is None else _part("random_rows", **vars(old))


def _prototypes(old: Any) -> dict[str, Any]:
    fields = dict(vars(old))
    return _part("prototypes", progress=fields.pop("memo"), **fields)


def _smooth_block(old: Any) -> dict[str, Any]:
    kernel = _part("kernel", function="matern", params={})
    nystroem = _part("nystroem_basis", kernel=kernel, landmarks=old.centres, weights=old.whitening)
    return _part("smooth_block", columns=old.columns, scales=old.scales, nystroem=nystroem)


def _inverse(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


def _learned_basis(old: Any) -> dict[str, Any]:
    """Convert a learned basis, merging its two standardisations unless a projection is between."""
    first, features, nystroem = old.projection, old.features, old.nystroem
    center, inverse_scale, projection = features.centre, features.inverse_scale, None
    if first.directions is None:
        center = first.center + center * _inverse(first.inverse_scale)
        inverse_scale = first.inverse_scale * inverse_scale
    else:
        weights = first.inverse_scale[:, None] * first.directions
        projection = _part("projection", center=first.center, weights=weights)
    if nystroem is not None:
        kept = {"kernel": nystroem.kernel, "landmarks": nystroem.landmarks}
        nystroem = _part("nystroem_basis", weights=nystroem.weights[:, 1:].copy(), **kept)
    return _part(
        "learned_basis",
        projection=projection,
        standardiser=_part(
            "standardiser", center=center, inverse_scale=inverse_scale, is_sparse=False
        ),
        pooled=features.pooled,
        smooth=features.smooth,
        nystroem=nystroem,
        is_linear=old.linear,
    )


_CHANGED: dict[str, Callable[[Any], dict[str, Any]]] = {
    "Columns": _columns,
    "Component": _component,
    "Encoder": _encoder,
    "Forest": _forest,
    "LearnedBasis": _learned_basis,
    "Matern": _smooth_block,
    "Protocol": _sampler,
    "Prototypes": _prototypes,
}


def _mixture_prior(basis: Any, components: tuple[Any, ...]) -> dict[str, Any]:
    features = basis.features
    slopes = slice(1, len(features.centre) + 1)

    def restated(old: Array) -> Array:
        """Convert slopes from the columns before their last standardisation to those after."""
        new = np.array(old)
        new[0] += features.centre @ old[slopes]
        new[slopes] = (old[slopes].T * _inverse(features.inverse_scale)).T
        return new

    new = tuple(
        _convert(old) | {"mean": restated(old.mean), "factor": restated(old.factor)}
        for old in components
    )
    if len(components) == 1:
        return _part("mixture_prior", basis=basis, components=new)
    joined = np.hstack([old.weights.sum() ** 0.5 * old.factor for old in components])
    return _part(
        "grouped_prior",
        basis=basis,
        components=new,
        groups=np.concatenate([old.groups for old in components]),
        one_row_weights=np.concatenate([old.one_row_weights for old in components]),
        root=restated(psd_sqrt(joined @ joined.T)),
    )


def _model(state: dict[str, Any]) -> dict[str, Any]:
    basis, components, mu, lam = (state[name] for name in ["_basis", "_components", "mu", "lam"])
    if mu is None:
        prior = _mixture_prior(basis, components)
    else:
        prior = _part("prototype_prior", basis=basis, components=components, mu=mu, lam=lam)
    kept = {name.lstrip("_"): state[name] for name in ["_scaling", "n_tasks", "_calibrations"]}
    return _part("model", prior=prior, **kept)


def _adapted(state: dict[str, Any]) -> dict[str, Any]:
    old = state.pop("_posterior")
    fits = tuple(
        _part("fit", loadings=fit.loadings, dual=fit.dual, gains=fit.gains, values=fit.solution)
        for fit in old.fits
    )
    kept = {name: value for name, value in vars(old).items() if name not in ("model", "fits")}
    # A classifier has no intervals, and saved neither of these.
    n_rows, is_weighted = state.pop("_n_rows", 0), state.pop("_is_weighted", False)
    return _part(
        "adapted",
        **vars(old.model),
        solution=_part("solution", fits=fits, n_rows=n_rows, **kept),
        keeps_mean="classes_" not in state,
        is_weighted=is_weighted,
    )


def _known_tasks(old: Any, seen_ids: Array, model: dict[str, Any]) -> dict[str, Any]:
    """Convert a table's tasks. Format 1 stored only their rows, and had no out-of-fold models."""
    sizes, count = np.diff(old.offsets), len(old.names)
    facts = _part(
        "facts",
        n_rows=sizes.astype(float),
        last_times=np.full(count, -np.inf),
        is_weighted=np.zeros(count, dtype=bool),
        has_several=sizes > 1,
        is_seen=np.isin(old.names, seen_ids),
        folds=np.full(count, -1),
    )
    held = _part("held", tasks=old, origins=None, sums=None)
    pages = {
        name: _part("pages", pages=(page,), starts=np.array([0, count]))
        for name, page in [("facts", facts), ("held", held)]
    }
    shared = {"scaling": model["scaling"], "prior": model["prior"], "kept": None}
    roster, blunders = _part("roster", ids=old.names), np.empty(0, dtype=np.intp)
    return _part("known_tasks", roster=roster, blunders=blunders, **shared, **pages)


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    """Return a public object's state in format 2. Attributes tell its kind, even in a subclass."""
    if isinstance(state.get("_basis"), _Old):
        return {"_model": _model(state)}
    if isinstance(state.get("_posterior"), _Old):
        state["_adapted"] = _adapted(state)
        state |= {"_offsets": tuple(state["_offsets"].tolist())} if "_offsets" in state else {}
    if isinstance(state.get("protocol"), _Old):
        state |= {"sampler": state.pop("protocol"), "assume_unseen": False}
    if isinstance(state.get("_known"), _Old):
        model = model_data(state["meta_"].chorus_)
        state |= {
            "_known": _known_tasks(state["_known"], state.pop("_seen_ids"), model),
            "_n_given": 0,
        }
    if isinstance(state.get("_space"), _Old):
        space = {
            name: value for name, value in vars(state.pop("_space")).items() if name != "fixed"
        }
        setup = _part("prototype_setup", settings=state.pop("_settings"), **space)
        prototypes, lam = state.pop("_prototypes"), state.pop("_prototype_lam")
        state["_prototype_fit"] = _part(
            "prototype_fit", setup=setup, prototypes=prototypes, lam=lam
        )
    if "shrinkage" in state:
        state.setdefault("varying", "all")
    if "task" in state and "target_range" in state:
        state.setdefault("time", None)
    if "mus" in state or "holdout" in state:
        state.setdefault("support", "auto")
    if "_calibrated_on" in state or isinstance(state.get("_seen"), _Old):
        seen, calibrated_on = state.pop("_seen"), state.pop("_calibrated_on", None)
        state["_task_record"] = _part(
            "record",
            seen=seen,
            is_lost=seen is None,
            calibrated_on=calibrated_on,
            was_selected=state.pop("_was_selected", False),
        )
    return {name: _convert(value) for name, value in state.items()}
