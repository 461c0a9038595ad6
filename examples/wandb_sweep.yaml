# A W&B sweep of `yolojax train`. Put your data in place of `streets`, and run:
#   wandb sweep --entity ENTITY --project PROJECT examples/wandb_sweep.yaml
#   wandb agent ENTITY/PROJECT/SWEEP_ID
# Each trial is scored on held-out training images, so that the search never sees the evaluation split.
method: bayes
run_cap: 20
metric:
  name: AP
  goal: maximize
command:
  - yolojax
  - train
  - --config=tiny
  - --data=streets
  - --config.data.eval_split=held_out
  - ${args}
parameters:  # Each becomes the flag --NAME=VALUE.
  config.train.learning_rate:
    distribution: log_uniform_values
    min: 0.002
    max: 0.05
  config.parameterization:
    values: [dfl, ltrb, log_anchor]
