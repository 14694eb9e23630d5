# Megatron-LM: the names in its code, then the older ones in its docs. Its
# passes, exchanges and collectives match the patterns in training.yaml.
training:
  step_number: megatron.iteration
  progress_metric: megatron.training.step_duration_ms
  # The first two run in every step, and are not saves; the third is no pass.
  work: [megatron.checkpoint.ft_heartbeat, megatron.checkpoint.save.finalize, megatron.train.forward_pre_hook]
  step: [megatron.train.iteration, megatron.train_step]
  job: [megatron.train, megatron.train.first_iteration, megatron.pretrain]
  startup: ["megatron.startup*", megatron.model_init]
  checkpoint: megatron.checkpoint.exposed_save
  evaluate: "megatron.evaluate*"
  code: [megatron.train.log, megatron.train.iteration_report]
---
# The same under the names of nemo-lens's nv.dl conventions, which replace those above.
training:
  step_number: nv.dl.training.step
  stages: nv.dl.topology.size.pp
  tensor_size: nv.dl.topology.size.tp
  work: [nv.dl.training.checkpoint.save.finalize, nv.mlm.train.forward_pre_hook]
  step: nv.dl.training.iteration
  # One pass of the loop: a step, and the save or evaluation after it.
  job: nv.dl.training.iter_block
  startup: "nv.dl.training.startup*"
  checkpoint: nv.dl.training.checkpoint.exposed_save
  evaluate: "nv.dl.training.evaluate*"
