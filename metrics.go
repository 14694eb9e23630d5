package steplens

import "time"

// TrainingMetrics holds the instruments of a training loop.
var TrainingMetrics = struct {
	StepDuration    *Instrument[time.Duration] // histogram dl.step.duration_ms
	SkippedSteps    *Instrument[int]           // counter dl.skipped_steps
	Loss            *Instrument[float64]       // gauge dl.loss
	GradNorm        *Instrument[float64]       // gauge dl.grad_norm
	LearningRate    *Instrument[float64]       // gauge dl.learning_rate
	TokensPerSecond *Instrument[float64]       // gauge dl.throughput_tokens_per_sec
	TFLOPS          *Instrument[float64]       // gauge dl.throughput_tflops
	GPUMemoryBytes  *Instrument[float64]       // gauge dl.gpu.memory_bytes
	GPUUtilization  *Instrument[float64]       // gauge dl.gpu.utilization, from 0 to 1
}{
	StepDuration:    milliseconds("dl.step.duration_ms", "Length of a training step."),
	SkippedSteps:    counter("dl.skipped_steps", "{step}", "Steps whose update was not applied."),
	Loss:            gauge[float64](DLLoss, "", "Loss of the latest step."),
	GradNorm:        gauge[float64](DLGradNorm, "", "Norm of the latest gradient."),
	LearningRate:    gauge[float64](DLLearningRate, "", "Learning rate in use."),
	TokensPerSecond: gauge[float64](DLThroughputTokensPerSec, "{token}/s", "Tokens trained on each second."),
	TFLOPS:          gauge[float64](DLThroughputTFLOPS, "{TFLOP}/s", "Arithmetic done each second."),
	GPUMemoryBytes:  gauge[float64]("dl.gpu.memory_bytes", "By", "GPU memory in use."),
	GPUUtilization:  gauge[float64]("dl.gpu.utilization", "1", "Share of the time that the GPU is busy."),
}

// RLMetrics holds the instruments of a reinforcement learning loop.
var RLMetrics = struct {
	GenerationDuration *Instrument[time.Duration] // histogram rl.generation.duration_ms
	RolloutDuration    *Instrument[time.Duration] // histogram rl.rollout.duration_ms
	RewardMean         *Instrument[float64]       // gauge rl.reward.mean
	KLDivergence       *Instrument[float64]       // gauge rl.kl_divergence
	PolicyLoss         *Instrument[float64]       // gauge rl.policy_loss
	ValueLoss          *Instrument[float64]       // gauge rl.value_loss
	Entropy            *Instrument[float64]       // gauge rl.entropy
	ResponseLengthMean *Instrument[float64]       // gauge rl.response_length.mean
	GradNorm           *Instrument[float64]       // gauge rl.grad_norm
	LearningRate       *Instrument[float64]       // gauge rl.learning_rate
	TokensPerSecond    *Instrument[float64]       // gauge rl.throughput.tokens_per_sec
}{
	GenerationDuration: milliseconds("rl.generation.duration_ms", "Time spent generating."),
	RolloutDuration:    milliseconds("rl.rollout.duration_ms", "Time spent collecting rollouts."),
	RewardMean:         gauge[float64](RLRewardMean, "", "Average reward of the latest batch."),
	KLDivergence:       gauge[float64](RLKLDivergence, "", "Distance of the policy from its reference."),
	PolicyLoss:         gauge[float64](RLPolicyLoss, "", "Loss of the policy."),
	ValueLoss:          gauge[float64](RLValueLoss, "", "Loss of the critic."),
	Entropy:            gauge[float64](RLEntropy, "", "Entropy of the policy."),
	ResponseLengthMean: gauge[float64](RLResponseLengthMean, "", "Average tokens in an answer of the latest batch."),
	GradNorm:           gauge[float64](RLGradNorm, "", "Norm of the latest gradient."),
	LearningRate:       gauge[float64](RLLearningRate, "", "Learning rate in use."),
	TokensPerSecond:    gauge[float64](RLThroughputTokensPerSec, "{token}/s", "Tokens trained on each second."),
}

// GymMetrics holds the instruments of an RL environment.
var GymMetrics = struct {
	RequestDuration   *Instrument[time.Duration] // histogram gym.server.request_duration_ms
	RolloutDuration   *Instrument[time.Duration] // histogram gym.rollout.duration_ms
	VerifyDuration    *Instrument[time.Duration] // histogram gym.verify.duration_ms
	VerifySuccessRate *Instrument[float64]       // gauge gym.verify.success_rate, from 0 to 1
	ActiveServers     *Instrument[int]           // gauge gym.servers.active
}{
	RequestDuration:   milliseconds("gym.server.request_duration_ms", "Time that an environment takes to answer."),
	RolloutDuration:   milliseconds("gym.rollout.duration_ms", "Time spent collecting rollouts."),
	VerifyDuration:    milliseconds("gym.verify.duration_ms", "Time spent verifying an answer."),
	VerifySuccessRate: gauge[float64](GymVerifySuccessRate, "", "Share of the answers that passed."),
	ActiveServers:     gauge[int]("gym.servers.active", "", "Environment servers that are up."),
}

// InferenceMetrics holds the instruments of a model server. Package serving records
// them for each of its requests.
var InferenceMetrics = struct {
	RequestDuration    *Instrument[time.Duration] // histogram gen_ai.server.request.duration
	TimeToFirstToken   *Instrument[time.Duration] // histogram gen_ai.server.time_to_first_token
	TimePerOutputToken *Instrument[time.Duration] // histogram gen_ai.server.time_per_output_token
	TokenUsage         *Instrument[int]           // histogram gen_ai.client.token.usage; give GenAITokenType, "input" or "output"
}{
	RequestDuration:    seconds("gen_ai.server.request.duration", "Time from a request's arrival to its end."),
	TimeToFirstToken:   seconds("gen_ai.server.time_to_first_token", "Time from a request's arrival to its first token."),
	TimePerOutputToken: histogram("gen_ai.server.time_per_output_token", "s", "Time for each token after the first.", time.Second, 0.000625),
	TokenUsage:         histogram("gen_ai.client.token.usage", "{token}", "Tokens that a request read or wrote.", 1, 1),
}
