package steplens

import "go.opentelemetry.io/otel/attribute"

// Attributes that place a process in a distributed job. They belong on the
// resource.
const (
	DLRank                 attribute.Key = "dl.rank"
	DLWorldSize            attribute.Key = "dl.world_size"
	DLLocalRank            attribute.Key = "dl.local_rank"
	DLDataParallelRank     attribute.Key = "dl.data_parallel.rank"
	DLDataParallelSize     attribute.Key = "dl.data_parallel.size"
	DLTensorParallelRank   attribute.Key = "dl.tensor_parallel.rank"
	DLTensorParallelSize   attribute.Key = "dl.tensor_parallel.size"
	DLPipelineParallelRank attribute.Key = "dl.pipeline_parallel.rank"
	DLPipelineParallelSize attribute.Key = "dl.pipeline_parallel.size"
)

// Attributes of training spans. Reports take a span named "step" that has
// DLIteration for a training step.
const (
	DLIteration              attribute.Key = "dl.iteration"
	DLMicrobatchID           attribute.Key = "dl.microbatch_id"
	DLLoss                   attribute.Key = "dl.loss"
	DLGradNorm               attribute.Key = "dl.grad_norm"
	DLLearningRate           attribute.Key = "dl.learning_rate"
	DLBatchSize              attribute.Key = "dl.batch_size"
	DLSequenceLength         attribute.Key = "dl.sequence_length"
	DLThroughputTFLOPS       attribute.Key = "dl.throughput_tflops"
	DLThroughputTokensPerSec attribute.Key = "dl.throughput_tokens_per_sec"
)

// Attributes of reinforcement learning spans.
const (
	RLAlgorithm              attribute.Key = "rl.algorithm"
	RLReward                 attribute.Key = "rl.reward"
	RLRewardMean             attribute.Key = "rl.reward.mean"
	RLKLDivergence           attribute.Key = "rl.kl_divergence"
	RLPolicyLoss             attribute.Key = "rl.policy_loss"
	RLValueLoss              attribute.Key = "rl.value_loss"
	RLEntropy                attribute.Key = "rl.entropy"
	RLGenerationBackend      attribute.Key = "rl.generation.backend"
	RLNumRollouts            attribute.Key = "rl.num_rollouts"
	RLResponseLengthMean     attribute.Key = "rl.response_length.mean"
	RLGradNorm               attribute.Key = "rl.grad_norm"
	RLLearningRate           attribute.Key = "rl.learning_rate"
	RLThroughputTokensPerSec attribute.Key = "rl.throughput.tokens_per_sec"
)

// Attributes of the spans of RL environments.
const (
	GymServerName        attribute.Key = "gym.server.name"
	GymServerType        attribute.Key = "gym.server.type"
	GymNumServers        attribute.Key = "gym.num_servers"
	GymRolloutBatchSize  attribute.Key = "gym.rollout.batch_size"
	GymVerifySuccessRate attribute.Key = "gym.verify.success_rate"
)

// Attributes of the GenAI semantic conventions.
const (
	GenAIOperationName         attribute.Key = "gen_ai.operation.name"
	GenAIProviderName          attribute.Key = "gen_ai.provider.name"
	GenAIConversationID        attribute.Key = "gen_ai.conversation.id"
	GenAIRequestModel          attribute.Key = "gen_ai.request.model"
	GenAIRequestMaxTokens      attribute.Key = "gen_ai.request.max_tokens"
	GenAIRequestTemperature    attribute.Key = "gen_ai.request.temperature"
	GenAIRequestTopP           attribute.Key = "gen_ai.request.top_p"
	GenAIRequestChoiceCount    attribute.Key = "gen_ai.request.choice.count"
	GenAIRequestTopK           attribute.Key = "gen_ai.request.top_k"
	GenAIResponseID            attribute.Key = "gen_ai.response.id"
	GenAIResponseModel         attribute.Key = "gen_ai.response.model"
	GenAIResponseFinishReasons attribute.Key = "gen_ai.response.finish_reasons"
	GenAIUsageInputTokens      attribute.Key = "gen_ai.usage.input_tokens"
	GenAIUsageOutputTokens     attribute.Key = "gen_ai.usage.output_tokens"
	GenAITokenType             attribute.Key = "gen_ai.token.type"
	GenAIToolName              attribute.Key = "gen_ai.tool.name"
)

// Attributes that model servers put on a request beyond the GenAI conventions.
// The latencies are in seconds.
const (
	GenAIRequestID                  attribute.Key = "gen_ai.request.id"
	GenAIRequestN                   attribute.Key = "gen_ai.request.n"
	GenAIUsagePromptTokens          attribute.Key = "gen_ai.usage.prompt_tokens"
	GenAIUsageCompletionTokens      attribute.Key = "gen_ai.usage.completion_tokens"
	GenAILatencyE2E                 attribute.Key = "gen_ai.latency.e2e"
	GenAILatencyTimeInQueue         attribute.Key = "gen_ai.latency.time_in_queue"
	GenAILatencyTimeToFirstToken    attribute.Key = "gen_ai.latency.time_to_first_token"
	GenAILatencyTimePerOutputToken  attribute.Key = "gen_ai.latency.time_per_output_token"
	GenAILatencyKVCacheTransferTime attribute.Key = "gen_ai.latency.kv_cache_transfer_time"
)
