# Our own producers, then names that training loops commonly use.
training:
  step_number: dl.iteration
  device_seconds: steplens.device.duration_seconds
  part: steplens.part
  function: code.function.name
  signals:
    tokens: dl.tokens
    loss: dl.loss
    grad_norm: dl.grad_norm
    learning_rate: dl.learning_rate
    samples: dl.samples
    input_elements: dl.input_elements
    host_memory_bytes: steplens.memory.host_bytes
    host_free_bytes: steplens.memory.host_free_bytes
    gpu_memory_bytes: steplens.memory.gpu_bytes
    gpu_free_bytes: steplens.memory.gpu_free_bytes
    gpu_peak_bytes: steplens.memory.gpu_peak_bytes
    gpu_retries: steplens.memory.gpu_retries
    gpu_idle_seconds: steplens.gpu.idle_seconds
    cpu_wait_seconds: steplens.cpu_wait_seconds
    epoch_start_seconds: steplens.epoch_start_seconds
    generation_length: steplens.generation.length
  open_spans_metric: otel.sdk.span.live
  progress_metric: otel.sdk.span.started
  background: ["* (async)", "* (across steps)", steplens.figure, "* (ray)", "ray.get *", "steplens.rollout*", steplens.work, steplens.device, compiled graph]
  step: [step, train_step, training_step, training.step]
  job: [job, train, training]
  generation: [generation, generate, waiting for rollouts]
  reward: [reward, "reward *"]
  tool: [tools, "tool *"]
  weight_sync: [weight_sync, sync_weights]
  waiting: waiting for a call
  startup: [startup, model_init, "*load_checkpoint*", "*checkpoint.load*"]
  checkpoint: [checkpoint, train.checkpoint, "*save_checkpoint*", "*checkpoint.save*"]
  evaluate: [evaluate, eval, evaluation, validation, "*.evaluate"]
  compile: [compile, "* (dynamo_timed)"]
  exchange: ["*p2p*", "*send_forward*", "*recv_forward*", "*send_backward*", "*recv_backward*"]
  collective:
    - "*all_reduce*"
    - "*all_gather*"
    - "*reduce_scatter*"
    - "*collective*"
    - "*allreduce*"
    - "*allgather*"
    - "*all_to_all*"
    - "*grad_sync*"
    - "*barrier*"
    - "nccl*"
    - "gloo:*"
  data: [data, "*data_load*", "*dataload*", "*DataLoader*", "*load_data*", "*next_batch*", "*get_batch*", "*load_batch*", "*fetch_batch*"]
  passes: ["*forward_backward*", graph_replay]
  forward: ["*forward*", log_probs]
  backward: "*backward*"
  optimizer: ["*optimizer*", "Optimizer.*", "*clip_grad*"]
  gc: gc
  code: [logging, train.log, host code]
  idle: steplens.idle
---
# nemo-lens: its conventions, and the names in its examples.
training:
  step_number: iteration
  truncated: nemo.span.truncated
  stage: dl.pipeline_parallel.rank
  stages: dl.pipeline_parallel.size
  tensor_rank: dl.tensor_parallel.rank
  tensor_size: dl.tensor_parallel.size
  data_rank: dl.data_parallel.rank
  step: train.step
---
# NeMo-RL: a step of the driver holds generation, reward and policy training.
training:
  step_number: rl.iteration
  step: "rl.*.step"
  job: "rl.*.job"
  startup: [rl.startup, "rl.setup.*"]
  checkpoint: "rl.*.checkpointing"
  generation: ["rl.*.generation", rl.idle.buffer_starvation]
  reward: "rl.*.reward_calculation"
  weight_sync: rl.idle.refit_bubble
  forward: ["rl.*.policy_and_reference_logprobs", "rl.*.teacher_logprob_inference"]
  update: ["rl.*.policy_training", "rl.*.value_training"]
  # Other threads and tasks of the driver do these while it trains.
  background: [rl.checkpoint.finalize, rl.sc.rollout_checkpoint.save, rl.sc.generate_and_push]
---
# verl: the hook names the parts that its driver times.
training:
  generation: [verl.gen, verl.gen_max, verl.wait_for_enough_samples]
  reward: verl.reward
  weight_sync: [verl.update_weights, verl.sync_rollout_weights, verl.param_sync]
  forward: [verl.old_log_prob, verl.ref, verl.values]
  update: [verl.update_actor, verl.update_critic]
