# The steplens library and gateway, and OpenTelemetry's conventions.
rollouts:
  id: steplens.rollout.id
  attempt: steplens.rollout.attempt
  root: steplens.rollout.root
  group: steplens.rollout.group
  task: steplens.rollout.task
  batch: steplens.rollout.batch
  step: steplens.rollout.step
  model_step: steplens.rollout.model_step
  stage: steplens.rollout.stage
  status: steplens.rollout.status
  reward: steplens.rollout.reward
  worker: steplens.rollout.worker
  input_tokens: [gen_ai.usage.input_tokens, gen_ai.usage.prompt_tokens]
  output_tokens: [gen_ai.usage.output_tokens, gen_ai.usage.completion_tokens]
  finish_reason: [steplens.rollout.finish_reason, gen_ai.response.finish_reasons]
  filter_decision: steplens.rollout.filter.decision
  filter_reason: steplens.rollout.filter.reason
  drop_reason: steplens.rollout.drop.reason
  tool: gen_ai.tool.name
  function: code.function.name
  inferred: steplens.rollout.inferred
  truncated: nemo.span.truncated
  error_type: error.type
  kinds:
    attribute: [steplens.rollout.kind, gen_ai.operation.name]
    signs: [steplens.rollout.kind, gen_ai.agent.name, "invoke_agent*", "invoke_workflow*"]
    agent: [rollout, invoke_agent, invoke_workflow]
    generation: [chat, text_completion, generate_content]
    tool: execute_tool
  spans:
    outcome: rollout.outcome
  stages:
    dispatch: disaggregated_request
    generation: [generation, generate, llm_request, chat, "chat *", "text_completion *"]
    tool: [tool, "execute_tool *"]
    sandbox: sandbox
    judging: [judging, judge, reward]
  statuses:
    pending: [init, running]
    failed: [failed, error, exception, timeout, timed_out]
    unfinished: [aborted, expired, cancelled]
    discarded: [filtered, dropped]
    cancelled: CancelledError
---
# OpenInference. The outermost span of a LangChain or LlamaIndex agent is a chain.
rollouts:
  input_tokens: llm.token_count.prompt
  output_tokens: llm.token_count.completion
  finish_reason: llm.finish_reason
  tool: tool.name
  kinds:
    attribute: openinference.span.kind
    signs: openinference.span.kind
    agent: [AGENT, CHAIN]
    generation: LLM
    tool: [TOOL, RETRIEVER]
---
# OpenLLMetry. Its older calls have no gen_ai.operation.name.
rollouts:
  tool: traceloop.entity.name
  kinds:
    attribute: [llm.request.type, traceloop.span.kind]
    signs: traceloop.span.kind
    agent: [workflow, agent]
    generation: completion
    tool: tool
---
# RL-Insight, which verl reports to. Its spans have no parents, and a task's span only repeats its session's.
rollouts:
  scopes:
    - spans: [agent_session, agent_task, gateway_generation]
      id_parts: [global_steps, sample, session]
      group: sample
      step: global_steps
      status: status
      reward: reward
      input_tokens: prompt_tokens
      output_tokens: completion_tokens
      error_message: error
  spans:
    outcome: agent_task
  stages:
    root: agent_session
    generation: gateway_generation
  statuses:
    failed: [failure, capacity_exhausted]
    discarded: empty
---
# XTuner, with the spans of its recipe for black-box agents and the attributes that its viewer reads.
rollouts:
  id: xtuner.rollout_id
  session: xtuner.session_id
  group: xtuner.group_id
  task: xtuner.task_name
  step: [xtuner.producer_future_step, xtuner.train_step]
  stage: [xtuner.stage, stage, stage.name]
  status: xtuner.status
  reward: [reward.score, reward_score]
  input_tokens: prompt.tokens
  output_tokens_so_far: completion.tokens
  finish_reason: finish_reason
  filter_decision: filter.decision
  filter_reason: filter.reason
  drop_reason: drop.reason
  included: train.included
  tool: agent.tool.name
  inferred: xtuner.inferred
  raised: error
  error_type: xtuner.error_type
  error_message: [error.message, xtuner.error_msg]
  stages:
    root: [single_turn_agent_loop.run, agent.run]
    dispatch: rollout.controller.generate
    generation: [rollout.worker.generate, llm_generate]
    tool: tool_call
    judging: judger.run
---
# NeMo-RL. Its finest span is one attempt at one prompt's whole group, and has no id.
rollouts:
  attempt: rl.rollout.attempt
  step: [rl.target_step, rl.target_weight_version, rl.iteration]
  model_step: rl.weight_version
  spans:
    unnamed: rl.sc.generate_and_push
    step: [rl.grpo.step, rl.ppo.step, rl.sc.step, rl.distillation.step]
  stages:
    root: rl.sc.generate_and_push
    generation: [rl.vllm.generate, rl.vllm.generate_text]
---
# NeMo Gym.
rollouts:
  id: nemo.gym.rollout.id
  reward: nemo.gym.rollout.reward
  spans:
    unnamed: gym.rollout
  stages:
    root: gym.rollout
    generation: [gym.model.responses, gym.model.chat_completions, gym.model.messages]
    tool: gym.sandbox.exec
    sandbox: [gym.sandbox.start, gym.sandbox.stop]
    judging: gym.verify
---
# Agent Lightning 0.3, with the spans of the AgentOps tracer and the LiteLLM proxy that it runs.
rollouts:
  id: agentlightning.rollout_id
  attempt: agentlightning.attempt_id
  reward: agentlightning.reward.0.value
  spans:
    outcome: [agentlightning.annotation, agentlightning.reward]
    rename:
      agent.session: "*.session"
  stages:
    root: agent.session
    generation: [openai.chat.completion, litellm_request]
    tool: "*.tool"
  statuses:
    failed: unresponsive
