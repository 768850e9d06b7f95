"""The record of a proven claim."""

import html
import textwrap
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

from sklearn_meta._persistence.saving import Versioned

_ROUNDINGS = {"up": ROUND_CEILING, "down": ROUND_FLOOR, "nearest": ROUND_HALF_EVEN}


@dataclass(frozen=True, kw_only=True)
class Certificate(Versioned):
    """A bound on an error, with the claim it supports and what that claim assumes.

    ``str(certificate)`` says it in one sentence, and then gives its assumptions and notes.

    Attributes
    ----------
    bound : float
        The upper bound, not capped at the largest possible loss. For the squared loss it is in
        the target's units squared, or with a ``share`` an RMSE in the target's units.
    estimate : float
        The observed value of the bounded quantity, in the same units.
    loss : str
        ``"squared"``, ``"absolute"``, ``"relative"``, ``"miss"`` or ``"zero_one"``.
    tolerance : float or None
        How far off a prediction may be without counting as a miss.
    share : float or None
        The share of new tasks whose own error is at most ``bound``. ``None`` means that the bound
        is on the mean over tasks, or on one task.
    share_won : float or None
        With a ``share`` and a baseline, the least share of new tasks with less error than it has.
    delta : float
        The probability that the claim is false.
    n_tasks : int
        The number of tasks behind the bound; 1 for a bound on a single task.
    n_left_out : int
        Further tasks that had no row to predict.
    n_shots, support, per_class : see :func:`~sklearn_meta.certify`
        How the labelled rows were chosen. ``support`` is ``None`` unless a
        :class:`~sklearn_meta.CertificateMonitor` can watch the claim.
    terms : dict of str to float
        The parts of the bound. They add up to it.
    vacuous : bool
        Whether the bound says no more than the range of the loss does.
    method : str
        The inequality used.
    statement : str
        What holds, in words. ``claim`` puts the probability before it.
    assumptions : tuple of str
        What must be true of the data and cannot be checked from it.
    notes : tuple of str
        What was observed, and how it was measured.
    """

    bound: float
    estimate: float
    loss: str
    tolerance: float | None = None
    share: float | None = None
    share_won: float | None = None
    delta: float
    n_tasks: int
    n_left_out: int = 0
    n_shots: int | None = field(default=None, repr=False)
    support: str | None = field(default=None, repr=False)
    per_class: bool = field(default=False, repr=False)
    terms: dict[str, float] = field(hash=False)
    vacuous: bool
    method: str
    statement: str = field(repr=False)
    assumptions: tuple[str, ...] = field(repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)

    @property
    def claim(self) -> str:
        """The statement with its probability, and then the ``notes``."""
        return " ".join([self._sentence, *self.notes])

    @property
    def _sentence(self) -> str:
        down = Context(prec=10, rounding=ROUND_FLOOR)
        chance = down.subtract(100, 100 * Decimal(repr(float(self.delta))))
        return f"With probability at least {float(chance):.10g}%, {self.statement}"

    def _headline(self) -> str:
        warning = " This is vacuous: the range of the loss already implies it."
        return self._sentence + (warning if self.vacuous else "")

    def __str__(self) -> str:
        assumptions = [
            textwrap.fill(line, 88, initial_indent="  - ", subsequent_indent="    ")
            for line in self.assumptions
        ]
        notes = textwrap.wrap(" ".join(self.notes), 88)
        return "\n".join([textwrap.fill(self._headline(), 88), "It assumes:", *assumptions, *notes])

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{html.escape(name)}</th><td>{value:.4g}</td></tr>"
            for name, value in [*self.terms.items(), ("bound", rounded_up(self.bound))]
        )
        items = "".join(f"<li>{html.escape(line)}</li>" for line in self.assumptions)
        return (
            # These classes keep a notebook from reading dollar signs in names as mathematics.
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{html.escape(self._headline())}</strong></p>"
            f"<table>{rows}</table><p>It assumes:</p><ul>{items}</ul>"
            f"<p>{html.escape(' '.join(self.notes))}</p></div>"
        )


def _rounded(value: float, direction: str, digits: int) -> float:
    context = Context(prec=digits, rounding=_ROUNDINGS[direction])
    return float(context.create_decimal(repr(float(value))))


def rounded_up(bound: float, digits: int = 4) -> float:
    """Round on the safe side, so that the printed claim is true as well."""
    return _rounded(bound, "up", digits)


def shown(value: float, direction: str = "up", digits: int = 3) -> str:
    """Format a number with few digits, rounded in the direction that keeps a claim true."""
    rounded = _rounded(value, direction, digits)
    return f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e12 else f"{rounded:.{digits}g}"


def percent(share: float, digits: int = 10, direction: str = "down") -> str:
    """Format a share as a percentage, by default rounded down."""
    return f"{shown(float(100 * Decimal(repr(float(share)))), direction, digits + (share >= 1))}%"
