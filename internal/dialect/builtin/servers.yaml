# Model servers' metrics, and the settings that advice names. A colon in a metric's name also matches an underscore.
serving:
  metrics:
    start_time: process_start_time_seconds
    labels:
      model: [model_name, model]
      engine: [engine, dp_rank]
      reason: finished_reason
---
# SGLang comes before vLLM, some of whose attributes it also writes.
serving:
  servers:
    - name: SGLang
      metrics: "sglang*"
      attributes: [thread_label, rid]
      sequences: raise --max-running-requests
      kv_cache: raise --mem-fraction-static, or halve the cache's size for a token with --kv-cache-dtype fp8_e5m2
      prefill: raise --chunked-prefill-size
      long_prompts: lower --chunked-prefill-size
      prefix_cache: see that --disable-radix-cache is not set
      front_end: raise --tokenizer-worker-num
  metrics:
    running: sglang:num_running_reqs
    waiting: sglang:num_queue_reqs
    kv_usage: sglang:token_usage
    preemptions: sglang:num_retracted_requests_total
    cache_hits: sglang:cached_tokens_total
    input_tokens: sglang:prompt_tokens_total
    output_tokens: sglang:generation_tokens_total
    finished: sglang:num_requests_total
    aborted: sglang:num_aborted_requests_total
    responses: sglang:http_responses_total
    ttft: sglang:time_to_first_token_seconds
    tpot: [sglang:request_time_per_output_token_seconds, sglang:inter_token_latency_seconds, sglang:time_per_output_token_seconds]
    e2e: sglang:e2e_request_latency_seconds
    queue: sglang:queue_time_seconds
    labels:
      copies: [tp_rank, pp_rank, moe_ep_rank]
      breakdowns: priority
      status: status_code
      route: endpoint
      leg: engine_type
---
serving:
  servers:
    - name: vLLM
      metrics: "vllm*"
      attributes: [gen_ai.latency.time_in_model_prefill, gen_ai.latency.time_in_scheduler]
      scopes: vllm.llm_engine
      sequences: raise --max-num-seqs
      kv_cache: raise --gpu-memory-utilization or --kv-cache-memory-bytes, or halve the cache's size for a token with --kv-cache-dtype fp8
      prefill: raise --max-num-batched-tokens
      long_prompts: set --long-prefill-token-threshold below --max-num-batched-tokens
      prefix_cache: see that --no-enable-prefix-caching is not set
      front_end: raise --api-server-count
  metrics:
    running: vllm:num_requests_running
    waiting: vllm:num_requests_waiting
    kv_usage: [vllm:kv_cache_usage_perc, vllm:gpu_cache_usage_perc]
    preemptions: vllm:num_preemptions_total
    cache_hits: [vllm:prefix_cache_hits_total, vllm:gpu_prefix_cache_hits_total]
    cache_queries: [vllm:prefix_cache_queries_total, vllm:gpu_prefix_cache_queries_total]
    input_tokens: vllm:prompt_tokens_total
    output_tokens: vllm:generation_tokens_total
    finished: vllm:request_success_total
    responses: http_requests_total
    steps: vllm:iteration_tokens_total
    ttft: vllm:time_to_first_token_seconds
    tpot: [vllm:request_time_per_output_token_seconds, vllm:inter_token_latency_seconds, vllm:time_per_output_token_seconds]
    e2e: vllm:e2e_request_latency_seconds
    queue: vllm:request_queue_time_seconds
    prefill: vllm:request_prefill_time_seconds
    labels:
      status: status
      route: handler
---
serving:
  servers:
    - name: TensorRT-LLM
      metrics: "trtllm*"
      scopes: trt.llm
      sequences: raise --max_batch_size
      kv_cache: raise --kv_cache_free_gpu_memory_fraction
      prefill: raise --max_num_tokens
      long_prompts: set --enable_chunked_prefill, with a lower --max_num_tokens
      prefix_cache: see that kv_cache_config.enable_block_reuse is true
      front_end: raise --num_postprocess_workers
  metrics:
    running: trtllm_num_requests_running
    waiting: trtllm_num_requests_waiting
    kv_usage: trtllm_kv_cache_utilization
    cache_hits: trtllm_prompt_cached_tokens_total
    input_tokens: trtllm_prompt_tokens_total
    output_tokens: trtllm_generation_tokens_total
    finished: trtllm_request_success_total
    ttft: trtllm_time_to_first_token_seconds
    tpot: trtllm_time_per_output_token_seconds
    e2e: trtllm_e2e_request_latency_seconds
    queue: trtllm_request_queue_time_seconds
    prefill: trtllm_request_prefill_time_seconds
---
# llama.cpp counts no requests, and has no histograms.
serving:
  servers:
    - name: llama.cpp
      metrics: "llamacpp*"
      sequences: raise --parallel, and --ctx-size with it
      kv_cache: raise --ctx-size
      prefill: raise --batch-size and --ubatch-size
      long_prompts: lower --batch-size
      prefix_cache: see that --no-cache-prompt is not set
      front_end: raise --threads-http
  metrics:
    running: llamacpp:requests_processing
    waiting: llamacpp:requests_deferred
    kv_usage: llamacpp:kv_cache_usage_ratio
    cache_hits: llamacpp:prompt_tokens_cached_total
    computed_tokens: llamacpp:prompt_tokens_total
    output_tokens: llamacpp:tokens_predicted_total
    prefill_seconds: llamacpp:prompt_seconds_total
    decode_seconds: llamacpp:tokens_predicted_seconds_total
