"""The record of a proven claim."""

import html
import textwrap
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from sklearn_meta._persistence.saving import Versioned


@dataclass(frozen=True, kw_only=True)
class Certificate(Versioned):
    """A bound on an error, with the claim it supports and what that claim assumes.

    ``str(certificate)`` says it in plain words.

    Attributes
    ----------
    bound : float
        The upper bound, not capped at the largest possible loss. For the squared loss it is in
        the target's units squared.
    estimate : float
        The observed value of the bounded quantity, in the same units.
    loss : str
        ``"squared"``, ``"absolute"``, ``"miss"`` or ``"zero_one"``.
    tolerance : float or None
        How far off a prediction may be without counting as a miss.
    delta : float
        The probability that the claim is false.
    n_tasks : int
        The number of tasks behind the bound; 1 for a bound on a single task.
    n_left_out : int
        Further tasks that had no row to predict.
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
    """

    bound: float
    estimate: float
    loss: str
    tolerance: float | None = None
    delta: float
    n_tasks: int
    n_left_out: int = 0
    terms: dict[str, float] = field(hash=False)
    vacuous: bool
    method: str
    statement: str = field(repr=False)
    assumptions: tuple[str, ...] = field(repr=False)

    @property
    def claim(self) -> str:
        """The statement with its probability, as a sentence."""
        down = Context(prec=10, rounding=ROUND_FLOOR)
        percent = down.subtract(100, 100 * Decimal(repr(float(self.delta))))
        return f"With probability at least {float(percent):.10g}%, {self.statement}"

    def _headline(self) -> str:
        warning = " This is vacuous: the range of the loss already implies it."
        return self.claim + (warning if self.vacuous else "")

    def __str__(self) -> str:
        assumptions = [
            textwrap.fill(line, 88, initial_indent="  - ", subsequent_indent="    ")
            for line in self.assumptions
        ]
        return "\n".join([textwrap.fill(self._headline(), 88), "It assumes:", *assumptions])

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{html.escape(name)}</th><td>{value:.4g}</td></tr>"
            for name, value in [*self.terms.items(), ("bound", rounded_up(self.bound))]
        )
        items = "".join(f"<li>{html.escape(line)}</li>" for line in self.assumptions)
        return (
            f"<div><p><strong>{html.escape(self._headline())}</strong></p>"
            f"<table>{rows}</table><p>It assumes:</p><ul>{items}</ul></div>"
        )


def rounded_up(bound: float, digits: int = 4) -> float:
    """Round on the safe side, so that the printed claim is true as well."""
    return float(Context(prec=digits, rounding=ROUND_CEILING).create_decimal(repr(float(bound))))


def with_rmse(bound: float) -> str:
    """Format a bound on a mean squared error together with its RMSE, both rounded up."""
    return f"{rounded_up(bound):g} (RMSE {rounded_up(bound**0.5):g})"
