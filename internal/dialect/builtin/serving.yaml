# OpenTelemetry's GenAI conventions, the new name before the old.
serving:
  calls:
    attribute: gen_ai.operation.name
    values: [chat, text_completion, generate_content, embeddings]
  # The model that was asked for comes first, since a failed call has no other.
  model: [gen_ai.request.model, gen_ai.response.model]
  input_tokens: [gen_ai.usage.input_tokens, gen_ai.usage.prompt_tokens]
  output_tokens: [gen_ai.usage.output_tokens, gen_ai.usage.completion_tokens]
  cached_tokens: [gen_ai.usage.cache_read.input_tokens, gen_ai.usage.cache_read_input_tokens, gen_ai.usage.cached_tokens]
  reasoning_tokens: [gen_ai.usage.reasoning.output_tokens, gen_ai.usage.reasoning_tokens]
  finish_reasons: gen_ai.response.finish_reasons
  cancelled_reasons: [cancelled, canceled, Cancelled, Dropped]
  aborted_reasons: [abort, aborted, timeout]
  # 408 and 429 are the server's doing.
  client_errors:
    ["400", "401", "403", "404", "405", "413", "415", "422", invalid_request*, too_large,
     "*BadRequest*", "*AuthenticationError", "*PermissionDenied*", "*NotFoundError", "*UnprocessableEntity*", "*ContextWindowExceeded*"]
  front_ends:
    attribute: [http.route, http.target]
    values: [/v1/chat/completions, /v1/completions, /v1/responses, /v1/embeddings, /v1/messages, /generate, /inference/v1/generate]
  error_type: error.type
  server_address: server.address
  server_port: server.port
  request_id: [gen_ai.request.id, rid, gen_ai.response.id]
  ttft: [gen_ai.latency.time_to_first_token, gen_ai.response.time_to_first_chunk]
---
# OpenInference.
serving:
  calls:
    attribute: openinference.span.kind
    values: [LLM, EMBEDDING]
  model: [llm.model_name, embedding.model_name]
  input_tokens: llm.token_count.prompt
  output_tokens: llm.token_count.completion
  cached_tokens: llm.token_count.prompt_details.cache_read
  reasoning_tokens: llm.token_count.completion_details.reasoning
  finish_reasons: llm.finish_reason
  events:
    token: First Token Stream Event
---
# OpenLLMetry. Its older calls have no gen_ai.operation.name.
serving:
  calls:
    attribute: llm.request.type
    values: [completion, embedding]
  server_url: gen_ai.openai.api_base
  events:
    token: [gen_ai.content.completion.chunk, llm.content.completion.chunk]
---
# TensorRT-LLM, vLLM, and our own library and gateway.
serving:
  request_spans: llm_request
  router_spans: disaggregated_request
  e2e: gen_ai.latency.e2e
  tpot: gen_ai.latency.time_per_output_token
  queue: gen_ai.latency.time_in_queue
  kv_transfer: gen_ai.latency.kv_cache_transfer_time
  prefill: gen_ai.latency.time_in_model_prefill
  longest_gap: steplens.gateway.longest_gap_seconds
  unfinished_reasons: [length, not_finished]
  events:
    prefill_selected: ctx_server.selected
    decode_selected: gen_server.selected
    server: server
    kv_transfer: [kv_cache_transfer_start, kv_cache_transfer_end]
---
# SGLang.
serving:
  roots:
    attribute: module
    values: "sglang::request"
  prefill_legs: prefill Req *
  decode_legs: decode Req *
  probes: HEALTH_CHECK_*
  leg_id: bootstrap_room
  stages:
    queue: prefill_waiting
    prefill: prefill_forward
    kv_transfer: decode_transferred
    decode_queue: decode_waiting
  threads:
    label: thread_label
    front_labels: "*Tokenizer*"
    host: host_id
    pid: pid
    rank: tp_rank
    abort_reason: [reason, message, err_type]
    # What SGLang writes when its garbage collector closes a span.
    harmless_aborts: "have unclosed span*"
---
# Dynamo. Its front end has a span for any route.
serving:
  calls:
    attribute: uri
    values: [/v1/chat/completions, /v1/completions, /v1/responses, /v1/embeddings, /v1/messages]
  request_spans: engine.generate
  model: model
  input_tokens: input_tokens
  output_tokens: output_tokens
  server_address: decode_worker_id
  request_id: [x_request_id, request_id]
  finish_reasons: finish_reason
  error_type: error_kind
  longest_gap: itl_max_ms
  leg: disagg_role
  ttft: ttft_ms
  tpot: avg_itl_ms
  units: {ttft_ms: ms, avg_itl_ms: ms, itl_max_ms: ms}
