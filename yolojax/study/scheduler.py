"""Orders a sweep's trials into rounds and groups. A round follows from stored results, so a resume repeats it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from etils import epath

from yolojax.data.dataset import Dataset
from yolojax.errors import InputError
from yolojax.records import Hardware
from yolojax.store.schemas import InterimAnalysis, SetupRecord
from yolojax.study.analysis.alpha_spending import find_look, is_worth_more_seeds, plan_looks
from yolojax.study.analysis.contrasts import ComparisonSettings, compare_to_baseline, find_baseline
from yolojax.study.arms import make_blocks
from yolojax.study.design import Design
from yolojax.study.manifest import build_arm_record
from yolojax.study.request import SweepBudget
from yolojax.study.results import MANIFEST, read_arms, read_manifest
from yolojax.study.trial_groups import TrialGroup
from yolojax.study.trials import Trial, find_training_trials
from yolojax.training.group_size import choose_concurrent_run_count, choose_runs_per_program


class SweepScheduler:
    def __init__(
        self,
        setups: Sequence[SetupRecord],
        budget: SweepBudget,
        study: epath.Path,
        open_dataset: Callable[[str], Dataset],
        hardware: Hardware,
        explicit_keys: Collection[str] = (),
    ) -> None:
        self.budget, self._study, self._hardware = budget, study, hardware
        self.looks = plan_looks(_read_earlier_looks(study), budget.seeds, budget.folds, in_rounds=bool(budget.until))
        self._schedule = [look["seeds"] for look in self.looks if budget.until and look["seeds"] < budget.seeds]
        self._schedule.append(budget.seeds)
        blocks = make_blocks(budget.sources, budget.folds)
        self.design = Design(
            setups, blocks, self._schedule[0], study, open_dataset, explicit_keys, is_search=bool(budget.trials)
        )
        self.seed_counts = {arm.name: self._schedule[0] for arm in self.design.arms}  # Scheduled so far.
        self.settled: dict[str, str] = {}  # By arm, why it gets no more seeds.
        if budget.until and len(self.seed_counts) == 1:
            raise InputError("--until needs arms to compare. Give --vary.")

    def iterate_rounds(self) -> Iterator[tuple[str, list[Trial]]]:
        """Yields each round's description and trials. Those must have ended before the next round is requested."""
        arms = self.design.arms
        trials = [trial for arm in arms for trial in arm.tuning_trials]
        while trials:
            yield "for tuning", self.assign_group_sizes(trials)
            trials = [trial for arm in arms for trial in self.design.plan_next_tuning_round(arm)]

        previous_counts = dict.fromkeys(self.seed_counts, 0)
        for count in self._schedule:
            look = find_look(self.looks, count)
            can_settle = any(previous_counts.values()) and look and not look["for_all"]
            self.settled = self._find_settled_arms() if can_settle else {}
            self.seed_counts |= {name: count for name in self.seed_counts if name not in self.settled}
            indices = {name: range(previous_counts[name], end) for name, end in self.seed_counts.items()}
            selected = [(arm.select_candidate().get_trial, indices[arm.name]) for arm in arms]
            # Ordered by seed, so that an interrupted sweep has pairs to compare.
            if trials := [get_trial(index) for index in range(count) for get_trial, new in selected if index in new]:
                yield f"for {count} seed{'s' * (count > 1)}", self.assign_group_sizes(trials)
                previous_counts = dict(self.seed_counts)

    def assign_group_sizes(self, trials: Sequence[Trial]) -> list[Trial]:
        """Returns a round's `trials`, each with its `runs_per_program` and `group_size`.

        Finished trials count too, so that a resumed sweep chooses the same numbers as an uninterrupted one.
        """
        training = find_training_trials(trials)
        counts = Counter(trial.program for trial in training.values())
        plans = self.design.program_plans
        sizes = {
            program: (
                choose_runs_per_program(plans[program], count, self._hardware),
                choose_concurrent_run_count(plans[program], count, self._hardware),
            )
            for program, count in counts.items()
        }

        def assign_group_size(trial: Trial) -> Trial:
            width, concurrent_count = sizes[training[trial.training_key].program]
            width = trial.runs_per_program or width
            return replace(trial, runs_per_program=width, group_size=width if width > 1 else concurrent_count)

        return list(map(assign_group_size, trials))

    def _find_settled_arms(self) -> dict[str, str]:
        """Returns why each settled arm gets no more seeds. The baseline is settled only when all other arms are."""
        records = [build_arm_record(self._study, arm, self.seed_counts[arm.name]) for arm in self.design.arms]
        results = read_arms(self._study, records)
        settings = ComparisonSettings("AP", self.budget.until, self.looks)
        contrasts = compare_to_baseline(results, settings, find_baseline(results, None))
        verdicts = {name: contrast["verdict"] for name, contrast in contrasts.items()}
        settled = {name: verdict for name, verdict in verdicts.items() if verdict not in ("undecided", "baseline")}
        for name, contrast in contrasts.items():
            if contrast["difference"] and not is_worth_more_seeds(contrast["difference"]):
                settled[name] = "needs more images"
        return verdicts | settled if len(settled) >= len(verdicts) - 1 else settled


def group_trials(trials: Sequence[Trial]) -> list[TrialGroup]:
    """Packs `trials` into as few groups as their `group_size` allows, in the order of each one's first trial."""
    groups: list[list[Trial]] = []
    open_groups: dict[tuple[int, int | None], list[Trial]] = {}
    for trial in trials:
        key = trial.program, trial.runs_per_program
        if key not in open_groups or len(open_groups[key]) >= trial.group_size:
            groups.append([])
            open_groups[key] = groups[-1]
        open_groups[key].append(trial)
    return list(map(TrialGroup, groups))


def _read_earlier_looks(study: epath.Path) -> list[InterimAnalysis]:
    """Returns the looks of `study`. A look counts as taken once `compare` could have shown a verdict from its seeds."""
    if not (study / MANIFEST).exists():
        return []
    manifest = read_manifest(study)
    finished = sorted(len(arm.finished) for arm in read_arms(study, manifest["arms"]))
    compared, previous_seeds = ([0, *finished])[-2], 0 if manifest["folds"] else 1
    for look in manifest["looks"]:
        look["taken"], previous_seeds = look["taken"] or compared > previous_seeds, look["seeds"]
    return manifest["looks"]
