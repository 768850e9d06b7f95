"""From losses on unseen tasks to a certificate, and its words."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_meta import bounds
from sklearn_meta._data.sources import Source
from sklearn_meta._episodes.record import classes_of, has_numbers, learned_model
from sklearn_meta._episodes.samplers import Sampler
from sklearn_meta._likelihoods.base import values_of
from sklearn_meta._model.calibration import conformal_quantiles, tasks_needed
from sklearn_meta._utils.checks import is_bounded
from sklearn_meta._utils.typing import Array
from sklearn_meta.bounds._certificate import Certificate, percent, shown
from sklearn_meta.bounds._losses import Loss
from sklearn_meta.bounds._shares import delta_of_each, quantile_upper_bound, share_lower_bound

_SAME_ROWS = "from the same rows"
_NOUN = re.compile(r"([A-Za-z]{3,}?)[_ .]?(?:I[Dd]|(?<=[_ .])id)?")


def _scoring(learner: Any, loss: Loss) -> list[str]:
    """Say how a learner's probabilities were scored, if that needs saying."""
    if loss.is_of_labels or (classes := classes_of(learner)) is None:
        return []
    if not has_numbers(learner):
        return ["A row's squared error is half the sum of those of its probabilities."]
    if len(values := values_of(classes)) > 2:
        return [f"The classes count as {', '.join(f'{each:g}' for each in values)}."]
    low, high = values
    scaled = f"counts as the prediction {low:g} + {high - low:g} p."
    return [f"A regressor's probability p of the second label {scaled}"] * ((low, high) != (0, 1))


@dataclass(frozen=True)
class Wording:
    """What the user calls a ``task`` and the ``target``, and ``notes`` on how they were scored."""

    task: str
    target: str | None
    notes: tuple[str, ...]

    @classmethod
    def of(cls, learner: Any, source: Source, loss: Loss, *notes: str) -> "Wording":
        """Take the names of the table's columns, where they are plain words."""
        names, target = source.columns.task_names, source.target_name
        if target is None and (model := learned_model(learner)):
            target = model.scaling.columns.target_name
        word = _NOUN.fullmatch(names[0]) if len(names) == 1 else None
        target = target if target is None or target.isprintable() else repr(target)
        return cls(word[1].lower() if word else "task", target, (*notes, *_scoring(learner, loss)))

    @property
    def tasks(self) -> str:
        """The plural of ``task``."""
        if re.search("[^aeiou]y$", self.task):
            return f"{self.task[:-1]}ies"
        if re.search("(ss|us|x|[cs]h)$", self.task):
            return f"{self.task}es"
        return f"{self.task.removesuffix('s')}s"


@dataclass(frozen=True, eq=False)
class HeldOutLosses:
    """Losses on unseen tasks, shaped (draws, tasks), with what is needed to state a claim.

    ``of_baseline`` holds any baseline's losses on the same draws.
    """

    losses: Array
    of_baseline: Array | None
    loss: Loss
    limits: tuple[float, float] | None
    sampler: Sampler
    wording: Wording
    n_left_out: int
    from_pool: bool
    assumed_unseen: bool
    unchecked: list[str]
    shares_classes: bool

    @property
    def largest(self) -> float:
        """The largest possible loss."""
        return self.loss.largest(self.limits)

    @property
    def _new(self) -> str:
        return f"further episodes {_SAME_ROWS}" if self.from_pool else f"new {self.wording.tasks}"

    @property
    def _training(self) -> str:
        return f"after learning from {self.sampler.training}"

    @property
    def _per_task(self) -> Array:
        gaps = self.losses if self.of_baseline is None else self.losses - self.of_baseline
        return gaps.mean(axis=0)

    def bound_mean(self, method: str, delta: float) -> Certificate:
        """Bound the expected loss, or the expected excess, over new tasks."""
        upper = bounds.mean_upper_bound if self.of_baseline is None else bounds.paired_upper_bound
        bound = upper(self._per_task, delta=delta, method=method, loss_range=self.largest)
        return self.state_mean(bound, method, delta)

    def state_mean(self, bound: float, method: str, delta: float) -> Certificate:
        """Return the certificate for a given ``bound`` on the mean loss or mean excess."""
        estimate, loss, target = float(self._per_task.mean()), self.loss, self.wording.target
        if self.of_baseline is None:
            quantity, finding = loss.of_error(target), f"is at most {loss.amount(bound)}"
            observed, seen = "observed error", loss.shown(loss.error(estimate), "nearest")
        else:
            quantity, observed = loss.of_mean(target), "observed difference"
            finding = f"exceeds the baseline's by at most {shown(bound)}, so no gain is certified"
            if bound < 0:
                finding = f"is below the baseline's by at least {shown(-bound, 'down')}"
            seen = shown(estimate, "nearest")
        statement = f"the {quantity} on {self._new}, {self._training}, {finding}."
        terms = {observed: estimate, "sampling slack": bound - estimate}
        scope = "The claim is about the average over tasks, and promises nothing about any one."
        found = self._certificate(bound, terms, method, delta, statement, seen, scope)
        # Only a bound on the learner's own loss says what new tasks' losses should be.
        return found if self.of_baseline is None else replace(found, support=None)

    def bound_share(self, share: float, delta: float) -> Certificate:
        """Bound the error that a share of new tasks stay within, and any share of them won.

        It takes one draw of each task, as an average of draws would hide how they differ.
        """
        loss, (losses, *_), won = self.loss, self.losses, None
        errors, own_delta = loss.error(losses), delta_of_each(delta, self.of_baseline is not None)
        bound = quantile_upper_bound(errors, share, own_delta)
        estimate = float(np.quantile(errors, share, method="inverted_cdf"))
        statement = (
            f"the {loss.of_error(self.wording.target)} is at most {loss.shown(bound)} in "
            f"{percent(share)} or more of {self._new}, {self._training}"
        )
        seen = f"{loss.shown(estimate, 'nearest')} or less in {percent(share)}"
        if self.of_baseline is not None:
            n_won = int(np.sum(losses < self.of_baseline[0]))
            won = share_lower_bound(n_won, len(losses), own_delta)
            statement += f", and is below the baseline's in {percent(won, 2)} or more"
            seen += f", and below the baseline's in {n_won} of them"
        slack = bound - estimate if estimate < np.inf else 0.0
        terms = {"observed quantile": estimate, "sampling slack": slack}
        scope = "A task's error is that on its other rows. The remaining tasks may have any error."
        found = self._certificate(bound, terms, "quantile", delta, f"{statement}.", seen, scope)
        largest = loss.error(self.largest) if self._has_largest else np.inf
        return replace(found, share=share, share_won=won, vacuous=bool(bound >= largest))

    def bound_one_task(self, delta: float) -> Certificate:
        """Bound the loss that will be observed on a single new task."""
        (n_draws, n_tasks), loss = self.losses.shape, self.loss
        if n_tasks < tasks_needed(1 - delta):
            raise ValueError(
                f"A conformal statement at delta={delta} needs at least {tasks_needed(1 - delta)} "
                f"tasks, got {n_tasks}. Use more tasks, or a larger delta."
            )
        scores, weights = self.losses.ravel(), np.full(self.losses.size, 1 / n_draws)
        bound = float(conformal_quantiles(scores, weights, n_tasks, np.array(1 - delta)))
        estimate, subject = float(scores.mean()), f"one new {self.wording.task}"
        subject = f"one further episode {_SAME_ROWS}" if self.from_pool else subject
        statement = (
            f"the {loss.of_error(self.wording.target)} observed on the other rows of {subject}, "
            f"{self._training}, is at most {loss.amount(bound)}."
        )
        terms = {"observed error": estimate, "spread over tasks": bound - estimate}
        scope = "The probability is over the certifying tasks, the new task and its draw together."
        seen = loss.shown(loss.error(estimate), "nearest")
        found = self._certificate(bound, terms, "conformal", delta, statement, seen, scope)
        return replace(found, support=None)

    @property
    def _has_largest(self) -> bool:
        return self.loss.is_share or (is_bounded(self.limits) and not self.loss.is_relative)

    def _certificate(
        self,
        bound: float,
        terms: dict[str, float],
        method: str,
        delta: float,
        statement: str,
        seen: str,
        scope: str,
    ) -> Certificate:
        """Complete a certificate. The first of the ``terms`` is the estimate, ``seen`` in words."""
        n_tasks = self.losses.shape[1]
        left_out = f"; {self.n_left_out} with no row to predict were left out"
        observed = "episodes" if self.from_pool else "unseen tasks"
        if self.assumed_unseen:
            observed = "tasks, assumed unseen (assume_unseen=True)"
        notes = [f"Observed on {n_tasks} {observed}: {seen}."]
        notes += [f"It covers {self.sampler.covered}{left_out if self.n_left_out else ''}."]
        assumptions = ["These tasks and new ones are drawn independently from one population."]
        beyond = "says nothing of other rows, even of the same classes."
        if self.from_pool:
            assumptions = [
                "These episodes and further ones are drawn independently, in one way, from one "
                f"pool of rows. The claim is conditional on that pool, and {beyond}"
            ]
        elif self.loss.is_of_labels and not self.shares_classes:
            notes.append(f"If they are episodes from a pool, it covers only more {_SAME_ROWS}.")
            assumptions.append(f"A claim from episodes is conditional on that pool, and {beyond}")
        if self.limits is not None:
            whose = ", the baseline's too," * (self.of_baseline is not None)
            assumptions.append(
                f"Every possible target lies in {list(self.limits)}; predictions{whose} are "
                "clipped to it."
            )
        assumptions += [
            *self.sampler.assumptions,
            *self.unchecked,
            "Nothing else was chosen by looking at these tasks.",
            scope,
        ]
        return Certificate(
            bound=bound,
            estimate=next(iter(terms.values())),
            loss=self.loss.name,
            tolerance=self.loss.tolerance,
            delta=delta,
            n_tasks=n_tasks,
            n_left_out=self.n_left_out,
            n_shots=self.sampler.n_shots,
            support=self.sampler.support,
            per_class=getattr(self.sampler, "per_class", False),
            terms=terms,
            vacuous=self._has_largest and bound >= self.largest,
            method=method,
            statement=statement,
            assumptions=tuple(assumptions),
            notes=(*notes, *self.wording.notes),
        )
