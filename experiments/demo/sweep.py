"""What `./launch.sh` runs: the parameterizations `cell`, `sqrt` and `log_anchor`, on small images."""

from yolojax import Experiment


def get_experiment() -> Experiment:
    return Experiment(config="tiny", vary={"parameterization": ["cell", "sqrt", "log_anchor"]}, seeds=3)
