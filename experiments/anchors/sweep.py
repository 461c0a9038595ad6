"""Is it the anchors or the parameterization? YOLOv2 changed both at once, from Faster R-CNN's to its own."""

from yolojax import Experiment


def get_experiment() -> Experiment:
    vary = {"parameterization": ["rcnn", "log_anchor"], "anchors": ["picked:9", 9, None]}
    return Experiment(config="finetune", overrides={"auto_zoom": 1}, vary=vary, seeds=3, until=0.01)
