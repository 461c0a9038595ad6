"""How fine should the grid be? Each arm predicts at stride 32 and at every finer level down to its own."""

from yolojax import Experiment

STRIDES = (4, 8, 16, 32)


def levels(finest: int) -> dict[str, object]:
    """A level's prior is three cells wide in every arm, as in `finetune`."""
    return {"strides": STRIDES[STRIDES.index(finest) :], "prior_size": 3 * finest}


def get_experiment() -> Experiment:
    vary = {"finest_stride": {str(finest): levels(finest) for finest in (8, 4, 16, 32)}}
    return Experiment(config="finetune", overrides={"auto_zoom": 1}, vary=vary, seeds=3, until=0.01)
