"""A fitted Bayesian learner in words and tables."""

from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np

from sklearn_meta._learning.evidence.explanation import Check, Explanation
from sklearn_meta._model.model import Model
from sklearn_meta._preprocessing.encoding.categories import TargetEncoding

# A longer section is cut short in print; ``to_frame`` has all of it.
_MOST_LINES = 40
# A covariance with more terms than this is listed by its variances alone.
_MOST_CORRELATED = 6
_HEADINGS = {
    "effect": ("Effects (mean over tasks)", "estimate", "std. error"),
    "variance": ("Variance components", "variance", "std. dev."),
    "correlation": ("Correlations over tasks", "estimate"),
    "importance": ("Most important columns", "share"),
}


class _Line(NamedTuple):
    term: str
    section: str
    estimate: float
    std_error: float = np.nan
    note: str = ""


def _visible(text: str) -> str:
    """Escape unprintable characters, which could move the cursor or break a line."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


@dataclass(frozen=True, repr=False)
class Summary:
    """What a :class:`BayesianMetaRidge` learned. Print it, or show it in a notebook.

    Get one from the learner's ``summary``. Only the members listed here are public.
    """

    _facts: tuple[tuple[str, str], ...]
    _lines: tuple[_Line, ...]

    def to_frame(self) -> Any:
        """Return every number in a pandas data frame.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``term``, with the columns ``section``, ``estimate``, ``std_error`` and
            ``note``. The sections are ``"effect"`` (a linear form's intercept and slopes, under
            their own names), ``"variance"``, ``"correlation"``, ``"importance"``, ``"fit"`` and
            ``"check"`` (the results on held-out tasks).
        """
        import pandas as pd

        return pd.DataFrame(self._lines).set_index("term")

    def _tables(self) -> list[list[list[str]]]:
        """Return each section's cells: a row of headings, then a name, numbers and a note."""
        tables, has_effects = [], any(line.section == "effect" for line in self._lines)
        for section, headings in _HEADINGS.items():
            lines = [line for line in self._lines if line.section == section]
            if not lines or (section == "importance" and has_effects):
                continue
            rows = [[*headings, ""]]
            for term, _, estimate, error, note in lines[:_MOST_LINES]:
                numbers = {
                    "effect": [f"{estimate:.5g}", f"{error:.4g}"],
                    "variance": [f"{estimate:.5g}", f"{abs(estimate) ** 0.5:.4g}"],
                    "correlation": [f"{estimate:.2f}"],
                    "importance": [f"{estimate:.1%}"],
                }[section]
                name = term if section == "effect" else term[term.index("(") + 1 : -1]
                rows.append([_visible(name), *numbers, note])
            if len(lines) > _MOST_LINES:
                rows.append([f"and {len(lines) - _MOST_LINES:,} more", *[""] * len(headings)])
            tables.append(rows)
        return tables

    def __repr__(self) -> str:
        indent = max(len(name) for name, _ in self._facts) + 2
        blocks = ["\n".join(f"{name:<{indent}}{_visible(text)}" for name, text in self._facts)]
        for rows in self._tables():
            rows = [rows[0], *([f"  {name}", *rest] for name, *rest in rows[1:])]
            first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
            lines = (
                "  ".join([name.ljust(first), *map(str.rjust, numbers, widths), note]).rstrip()
                for name, *numbers, note in rows
            )
            blocks.append("\n".join(lines))
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        def row(cells: Any, tag: str = "td") -> str:
            sides = ["left", *["right"] * (len(cells) - 2), "left"]
            inner = (
                f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(inner)}</tr>"

        tables = ["".join(map(row, self._facts))]
        tables += [row(top, "th") + "".join(map(row, rows)) for top, *rows in self._tables()]
        # These classes keep a notebook from reading dollar signs in names as mathematics.
        inner = "".join(f'<table style="margin-bottom: 1em">{each}</table>' for each in tables)
        return f'<div class="tex2jax_ignore mathjax_ignore">{inner}</div>'


def summarise(
    model: Model, explanation: Explanation, form: str, noise: float, log_likelihood: float
) -> Summary:
    """Build the summary. ``noise`` is on the link's scale, ``log_likelihood`` in the target's."""
    columns, (smallest, largest) = model.scaling.columns, explanation.size_range
    between = model.scaling.y_scale**2 * explanation.between
    share = between / (between + noise)
    sizes = f"{smallest:,.6g}" + f" to {largest:,.6g}" * (largest > smallest)
    data = f"{explanation.n_rows:,.10g} rows in {model.n_tasks:,} tasks ({sizes} rows each)"
    facts = [("Model", form), ("Data", data)]
    if explanation.n_used < explanation.n_rows * (1 - 1e-9):
        facts.append(("Learned from", f"{explanation.n_used:,.10g} distinct or sampled rows"))
    if columns.task_names:
        facts.append(("Task", ", ".join(columns.task_names)))
    facts += model.scaling.likelihood.facts
    facts += [
        ("Log-likelihood", f"{log_likelihood:.2f}"),
        ("Between tasks", f"{share:.1%} of the variance that the shared effects leave"),
    ]
    facts += [(f"Held out, {each.n_shots} rows", _described(each)) for each in explanation.checks]
    if explanation.checks:
        facts.append(("Plain model", f"{explanation.checks[0].plain_weight:.0%} of the blend"))
    notes = _column_notes(model, explanation)
    has_effects = model.prior.basis.is_linear and not model.stages
    lines = _linear_lines(model, explanation, notes) if has_effects else []
    lines += [
        _Line("var(between tasks)", "variance", between, note="all differences, at a typical row")
    ]
    lines += [
        _Line(f"var({columns.labels[j]})", "variance", coding.variance, note="between its levels")
        for j, coding in model.scaling.codings.items()
        if isinstance(coding, TargetEncoding) and coding.variance and not model.stages
    ]
    lines += [_Line("var(noise)", "variance", noise)]
    if explanation.importances is not None:
        lines += [
            _Line(
                f"importance({columns.labels[j]})",
                "importance",
                explanation.importances[j],
                note=notes[j],
            )
            for j in np.argsort(-explanation.importances, kind="stable")
            if j not in columns.input_positions
        ]
    lines += [
        _Line("share between tasks", "fit", share),
        _Line("log-likelihood", "fit", log_likelihood),
        _Line("rows", "fit", explanation.n_rows),
        _Line("rows used", "fit", explanation.n_used),
        _Line("tasks", "fit", model.n_tasks),
    ]
    for each in explanation.checks:
        figures = {"error": each.error, "plain error": each.plain_error, "coverage": each.coverage}
        figures |= {} if each.totals is None else {"totals": each.totals}
        lines += [_Line(f"{k}({each.n_shots} rows)", "check", v) for k, v in figures.items()]
    lines += [_Line("plain weight", "check", each.plain_weight) for each in explanation.checks[:1]]
    return Summary(tuple(facts), tuple(lines))


def _described(check: Check) -> str:
    errors = f"RMSE {check.error:.4g} (plain model {check.plain_error:.4g})"
    totals = "" if check.totals is None else f", predicted over observed {check.totals:.2f}"
    return f"{errors}, 90% intervals cover {check.coverage:.0%}{totals}"


def _column_notes(model: Model, explanation: Explanation) -> list[str]:
    """Return a note for each of the table's columns on its encoding, imputation and slope."""
    encoder, count = model.scaling.encoder, model.scaling.columns.count
    notes: list[list[str]] = [[] for _ in range(count)]
    if encoder.transformer is None:
        owners = model.scaling.owners
        for j, coding in model.scaling.codings.items():
            notes[j].append(coding.description)
        for j in owners[encoder.imputer.marked] if encoder.imputer else []:
            notes[j].append("missing values imputed")
        if explanation.is_fixed is not None:
            is_used = np.bincount(owners, model.scaling.standardiser.inverse_scale, count)
            for j in np.setdiff1d(owners, owners[~explanation.is_fixed]):
                notes[j] += ["same slope in every task"] * bool(is_used[j])
    return ["; ".join(note) for note in notes]


def _linear_lines(model: Model, explanation: Explanation, by_column: list[str]) -> list[_Line]:
    scaling, (center, factor) = model.scaling, model.coefficients()
    names = ["intercept", *scaling.encoded_names()]
    notes = [""] * len(names)
    if scaling.encoder.transformer is None:
        owners = scaling.owners
        for owner, first in zip(*np.unique(owners, return_index=True), strict=True):
            notes[1 + first] = by_column[owner]
    errors = explanation.std_errors(model)
    lines = list(map(_Line, names, ["effect"] * len(names), center, errors, notes))
    stds = np.linalg.norm(factor, axis=0)
    varying = np.union1d([0], np.flatnonzero(stds))
    lines += [
        _Line(f"var({names[j]})", "variance", stds[j] ** 2, note="over tasks") for j in varying
    ]
    if len(varying) <= _MOST_CORRELATED and stds[0] > 0:
        unit = factor[:, varying] / stds[varying]
        lines += [
            _Line(
                f"corr({names[varying[a]]}, {names[varying[b]]})",
                "correlation",
                unit[:, a] @ unit[:, b],
            )
            for a, b in zip(*np.triu_indices(len(varying), 1), strict=True)
        ]
    return lines
