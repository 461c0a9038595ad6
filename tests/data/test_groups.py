import pytest

import yolojax
from support.commands import CONFIG, refusal
from yolojax.data.groups import grouped
from yolojax.data.sources import open_dataset
from yolojax.data.splits import choose_splits, photos_of

BY_TENS = r"^(\d)\d"  # The images 00 to 34 are for training, and 35 to 47 are scored.


def tens(split):
    return {sample.name[0] for sample in split.samples}


@pytest.mark.parametrize(
    "names", [(None, "held_out"), ("train[:15]", "train[15:]"), *((None, f"fold_{one}_of_3") for one in (1, 2, 3))]
)
def test_a_group_stays_on_one_side_and_is_resampled_as_one(shapes, names):
    train, scored = choose_splits(grouped(open_dataset(str(shapes)), BY_TENS), *names)
    assert not tens(train) & tens(scored) and len(train.samples) + len(scored.samples) == 35
    assert len(photos_of(scored)) == len(tens(scored)) > 0


def test_folds_are_as_even_as_can_be(shapes):
    dataset = open_dataset(str(shapes))
    folds = [choose_splits(dataset, None, f"fold_{one}_of_4")[1].samples for one in range(1, 5)]
    assert sorted(map(len, folds)) == [8, 9, 9, 9] and len({one.name for fold in folds for one in fold}) == 35


@pytest.mark.slow
def test_groups_that_the_users_own_splits_share_are_flagged(shapes):
    (warning,) = yolojax.inspect(shapes, CONFIG, overrides={"data.group": BY_TENS})["warnings"]
    assert warning.startswith("5 of the 13 images of 'val' are in groups that 'train' has too")


@pytest.mark.parametrize(
    ("pattern", "message"), [("clip", "matches no file name, such as 00.png"), ("*_frame", "regular")]
)
def test_a_useless_pattern_is_refused(shapes, tmp_path, pattern, message):
    assert message in refusal("train", f"--data={shapes}", f"--workdir={tmp_path}", f"--config.data.group={pattern}")
