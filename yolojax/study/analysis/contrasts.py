"""Paired contrasts between arms: from the runs' scores to differences and verdicts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from yolojax.errors import InputError, make_unknown_name_error
from yolojax.metrics.names import PRECISIONS
from yolojax.store.schemas import InterimAnalysis, Summary
from yolojax.study.analysis.alpha_spending import compute_significance_levels
from yolojax.study.analysis.schemas import ContrastResult, Difference
from yolojax.study.analysis.statistics import PairedDifferences, decide_verdict, estimate_difference
from yolojax.study.results import ArmResult

Section = Literal["metrics", "resampled", "class_terms"]
Contrast = Sequence[tuple[ArmResult, ArmResult]]
"""Pairs of an arm and its reference. The contrast is the mean of the pairs' differences."""


@dataclass(frozen=True)
class ComparisonSettings:
    metric: str = "AP"
    margin: float | None = None  # The equivalence margin.
    looks: Sequence[InterimAnalysis] = ()
    seedless: bool = False
    table_count: int = 1  # The tables share one error rate.
    category: str | None = None  # The key within a `metric` that is a dict, such as `per_class`.
    estimate_required_seeds: bool = True

    def read_metric(self, summary: Summary, section: Section) -> Any:
        """Returns the metric's entry in `section` of `summary`, or None if it has none."""
        entry: Any = summary[section].get(self.metric)
        return entry if self.category is None else (entry or {}).get(self.category)

    def evaluate_contrasts(self, contrasts: Sequence[Contrast], comparison_count: int) -> list[ContrastResult]:
        """Returns the results of `contrasts`, which pool their variances, corrected for `comparison_count` tests."""
        arms = {arm.name: arm for contrast in contrasts for pair in contrast for arm in pair}
        read_scores = cache(lambda name, seeds: self._read_scores(arms[name], seeds, "metrics"))
        compute_by_seed = cache(lambda pairs, seeds: _average_differences(pairs, lambda name: read_scores(name, seeds)))

        def estimate(contrast: Contrast) -> Difference | None:
            if not (seeds := _get_shared_seeds(contrast)):
                return None
            # Only on `seeds`, so that seeds which other arms get later do not change a decided verdict.
            peers = [peer for peer in _align_peers(contrast, contrasts) if seeds <= _get_shared_seeds(peer)]
            by_seed, *peers_by_seed = (compute_by_seed(_get_names(pairs), seeds) for pairs in (contrast, *peers))
            resampled = _average_differences(contrast, lambda arm: self._read_scores(arm, seeds, "resampled"))
            differences = PairedDifferences(
                by_seed=by_seed,
                resampled=resampled.mean(0),
                group_count=min(block.record["scoring"]["photos"] for block in contrast[0][0].blocks),
                class_terms=self._compute_class_term_differences(contrast, seeds),
            )
            seed_count = min(len(arm.seeds) for pair in contrast for arm in pair)
            levels = compute_significance_levels(self.looks, seed_count, comparison_count, self.table_count)
            options = {"seedless": self.seedless, "estimate_required_seeds": self.estimate_required_seeds}
            return estimate_difference(differences, peers_by_seed, levels, self.margin, **options)

        estimates = map(estimate, contrasts)
        return [{"difference": result, "verdict": decide_verdict(result, self.margin)} for result in estimates]

    def _read_scores(
        self, arm: ArmResult, seeds: frozenset[int], section: Section
    ) -> Float[np.ndarray, "sets folds seeds ..."]:
        by_seed = [[self.read_metric(summary, section) for summary in arm.finished[seed]] for seed in sorted(seeds)]
        return np.array(np.split(np.array(by_seed, float).swapaxes(0, 1), len(arm.data_sets)))

    def _compute_class_term_differences(
        self, contrast: Contrast, seeds: frozenset[int]
    ) -> Float[np.ndarray, "folds seeds terms"]:
        """Concatenates the terms of all data sets, each scaled by its set's weight in the mean."""
        summaries = [summary for pair in contrast for arm in pair for summary in arm.summaries]
        is_stored = all("class_terms" in summary for summary in summaries)
        has_class_resamples = all("per_class" in summary["resampled"] for summary in summaries)
        is_class_mean = self.metric in (*PRECISIONS, "errors") or self.metric.startswith("OKS_AP")
        set_count, block_count = len(contrast[0][0].data_sets), len(contrast[0][0].blocks)

        def read_terms(summary: Summary) -> list[float]:
            if is_stored:
                return self.read_metric(summary, "class_terms") or []
            return _estimate_class_terms(summary) if has_class_resamples and is_class_mean else []

        def compute_block_differences(block_index: int) -> Float[np.ndarray, "seeds _"]:
            return _average_differences(
                contrast, lambda arm: np.array([read_terms(arm.finished[seed][block_index]) for seed in sorted(seeds)])
            )

        indices_by_fold = np.arange(block_count).reshape(set_count, -1).T
        by_fold = [np.hstack(list(map(compute_block_differences, indices))) for indices in indices_by_fold]
        term_count = max(fold.shape[1] for fold in by_fold)  # A fold may lack some classes.
        return np.array([np.pad(fold, [(0, 0), (0, term_count - fold.shape[1])]) for fold in by_fold]) / set_count


def compare_to_baseline(
    arms: Sequence[ArmResult], settings: ComparisonSettings, baseline: str | None
) -> dict[str, ContrastResult]:
    """Returns each arm's difference from the arm named `baseline` and its verdict, by arm name."""
    reference = next((arm for arm in arms if arm.name == baseline), None)
    contrasts = {arm.name: [(arm, reference)] for arm in arms if reference and arm is not reference}
    results = dict(zip(contrasts, settings.evaluate_contrasts(list(contrasts.values()), len(contrasts)), strict=True))
    # The finished seeds of a diverged arm have survivorship bias, so they are not compared.
    results |= {arm.name: ContrastResult(difference=None, verdict="diverged") for arm in arms if arm.diverged}
    return results | ({reference.name: ContrastResult(difference=None, verdict="baseline")} if reference else {})


def find_baseline(arms: Sequence[ArmResult], name: str | None) -> str | None:
    """Returns the full name of the arm `name`. The default is the first valid arm, if possible one with results."""
    if name is None:
        valid_arms = [arm for arm in arms if not arm.diverged]
        return next((arm.name for arm in valid_arms if arm.finished), valid_arms[0].name if valid_arms else None)
    for arm in arms:
        if name in (arm.name, ",".join(arm.settings.values()), ", ".join(arm.settings.values())):
            if arm.diverged:
                raise InputError(f"The arm {arm.name} diverged, so it cannot be the baseline.")
            return arm.name
    raise make_unknown_name_error("arm", name, [arm.name for arm in arms])


def _average_differences[Arm](pairs: Sequence[tuple[Arm, Arm]], read: Callable[[Arm], np.ndarray]) -> np.ndarray:
    return np.mean([read(arm) - read(reference) for arm, reference in pairs], axis=0)


def _align_peers(contrast: Contrast, contrasts: Sequence[Contrast]) -> Iterator[Contrast]:
    """Yields each other entry of `contrasts` that covers all reference arms of `contrast`, restricted to those."""
    references = {reference.name for _, reference in contrast}
    for peer in contrasts:
        pairs = [(arm, reference) for arm, reference in peer if reference.name in references]
        if peer is not contrast and len(pairs) == len(references):
            yield pairs


def _estimate_class_terms(summary: Summary) -> list[float]:
    """A `summary` of format 4 has no resamples of its rare classes. Each is assumed to be in one duplicate group."""
    scores = {name: score for name, score in summary["metrics"]["per_class"].items() if score is not None}
    return [0 if name in summary["resampled"]["per_class"] else score / len(scores) for name, score in scores.items()]


def _get_names(contrast: Contrast) -> tuple[tuple[str, str], ...]:
    return tuple((arm.name, reference.name) for arm, reference in contrast)


def _get_shared_seeds(contrast: Contrast) -> frozenset[int]:
    finished = [frozenset(arm.finished) for pair in contrast for arm in pair]
    return frozenset.intersection(*finished) if finished else frozenset()
