# OpenTelemetry's GenAI conventions, the new name before the old.
serving:
  calls:
    attribute: gen_ai.operation.name
    values: [chat, text_completion, generate_content, embeddings]
  # The model that was asked for comes first, since a failed call has no other.
  model: [gen_ai.request.model, gen_ai.response.model]
  input_tokens: [gen_ai.usage.input_tokens, gen_ai.usage.prompt_tokens]
  output_tokens: [gen_ai.usage.output_tokens, gen_ai.usage.completion_tokens]
  finish_reasons: gen_ai.response.finish_reasons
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
