from yolojax import default_config


def get_config():
    config = default_config()
    config.image_size = 64
    config.backbone = "plain(widths=(8, 16))"
    config.neck_width = 16
    config.prior_size = 16
    config.augment.flip = 0.5
    config.train.steps = 120
    config.train.batch_size = 4
    config.train.learning_rate = 0.02
    config.train.log_every = 7  # Out of step with the checkpoints.
    config.train.eval_every = 40
    config.train.checkpoint_every = 50
    return config
