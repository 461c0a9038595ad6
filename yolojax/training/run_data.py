"""The images of one run: which it trains on, and which it is scored on."""

from dataclasses import dataclass

from yolojax.config.keys import DataConfig
from yolojax.data.cutting.crops import as_crops
from yolojax.data.dataset import Dataset, Split
from yolojax.data.groups import group_mates, grouped
from yolojax.data.splits import (
    HELD_OUT,
    choose_splits,
    hold_out,
    named_split,
    photos_of,
    refuse_problems,
    shared_images,
)
from yolojax.errors import InputError
from yolojax.progress import report_progress


@dataclass(frozen=True)
class RunData:
    dataset: Dataset
    train: Split
    eval: Split

    @property
    def fingerprints(self) -> tuple[str, str]:
        return self.train.fingerprint, self.eval.fingerprint

    @property
    def eval_groups(self) -> list[list[int]]:
        """Copies and crops of one photo, and a named group, are one piece of evidence."""
        return photos_of(self.eval)


@report_progress("Reading the splits")
def choose_data(options: DataConfig, dataset: Dataset, *, tuning: bool) -> RunData:
    """Splits `dataset` as `options` say. A `tuning` run is scored on `tune_split`, and never sees `eval_split`."""
    dataset = grouped(dataset, options.group)
    train, evaluation = choose_splits(dataset, options.train_split, options.eval_split)
    has_pattern = options.group not in (None, "auto")
    if has_pattern and train.samples and not any(sample.group for sample in (*train.samples, *evaluation.samples)):
        raise InputError(f"data.group: {options.group} matches no file name, such as {train.samples[0].name}.")
    if tuning:
        train, evaluation = _choose_tuning_splits(dataset, train, evaluation, options.tune_split)
    if not options.skip_bad:
        refuse_problems(dataset, (train, evaluation))
    for split in (train, evaluation):
        if all(sample.annotation.ignored.all() for sample in split.samples):
            raise InputError(f"{dataset.source}: split {split.name!r} has no labelled objects.")
    if options.crops:  # Last, so that no image has crops on both sides.
        train, evaluation = as_crops(train), as_crops(evaluation)
    return RunData(dataset, train, evaluation)


def _choose_tuning_splits(dataset: Dataset, train: Split, reported: Split, name: str | None) -> tuple[Split, Split]:
    if name in (None, HELD_OUT):
        return hold_out(train, reported)
    tune = named_split(dataset, str(name))
    for other in (reported, train):
        if shared := shared_images(other, tune):
            raise InputError(
                f"data.tune_split: {tune.name!r} shares images with split {other.name!r}: {len(shared)} are copies,"
                f" as {shared[0][1].name} is of {shared[0][0].name}. Without the key, images are held out for tuning."
            )
        if mates := group_mates(other, tune):
            raise InputError(
                f"data.tune_split: {len(mates)} images of {tune.name!r} are in groups that {other.name!r} has too."
                f" One is {next(iter(mates.values())).group}. Without the key, images are held out for tuning."
            )
    return train, tune
