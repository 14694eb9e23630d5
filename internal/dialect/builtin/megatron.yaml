# Megatron-LM: the names in its code, then the older ones in its docs. Its
# passes, exchanges and collectives match the patterns in training.yaml.
training:
  step_number: megatron.iteration
  progress_metric: megatron.training.step_duration_ms
  # These two run in every step, and are not saves.
  work: [megatron.checkpoint.ft_heartbeat, megatron.checkpoint.save.finalize]
  step: [megatron.train.iteration, megatron.train_step]
  job: [megatron.train, megatron.train.first_iteration, megatron.pretrain]
  startup: ["megatron.startup*", megatron.model_init]
  checkpoint: megatron.checkpoint.exposed_save
  evaluate: "megatron.evaluate*"
