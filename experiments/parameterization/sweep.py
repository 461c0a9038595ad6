"""Do the papers' box parameterizations beat `cell`? And is it `dfl`'s form that counts, or its own loss?"""

from yolojax import Experiment


def get_experiment() -> Experiment:
    forms = {name: {"parameterization": name} for name in ("cell", "log_anchor", "ltrb", "dfl")}
    forms["dfl_without_its_loss"] = {"parameterization": "dfl", "loss.parameterization_gain": 0}
    return Experiment(config="finetune", overrides={"auto_zoom": 1}, vary={"form": forms}, seeds=3, until=0.01)
