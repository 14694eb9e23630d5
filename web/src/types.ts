// The replies of the server, as docs/reference/routes.md describes them. Lengths of time are seconds, and instants RFC 3339.

export type Range = [number, number];
export type Values = (number | null)[];

export interface Dist {
  count: number;
  mean: number;
  p50: number;
  p90: number;
  p95: number;
  p99: number;
  max: number;
}

export interface Summary {
  id: string;
  spans: number;
  dumps?: number;
  metric_points?: number;
  logs?: number;
  processes: number;
  start?: string;
  end?: string;
}

export interface Verdict {
  findings: { kind: string; summary: string }[];
  /** False if there was too little to look for problems in. */
  judged: boolean;
  hints?: string[];
  /** The part of the run that the report covers, if that is not all of it. */
  narrowed?: { text: string; since?: string; until?: string };
}

export interface RunList {
  total: number;
  stored: number;
  runs: (Summary & Partial<Verdict>)[];
  /** Makes another command use this server's data. */
  data_flag?: string;
  receivers: { grpc?: string; http?: string };
  warnings?: string[];
}

export interface Finding {
  key: string;
  kind: string;
  summary: string;
  evidence?: string[];
  advice?: string;
  ranks?: number[];
  phase?: string;
  cause?: string;
  worker?: string;
  replica?: string;
  stage?: string;
  steps?: Range;
  window?: [string, string];
  dates?: string;
  ongoing: boolean;
  pictures: string[];
  example?: { id?: string; at: string; rank?: number; seconds?: number; before?: number };
  chain?: Link[];
}

/** Some ranks of a hung job. The first link is where the waiting ends. */
export interface Link {
  who: string;
  whom?: string;
  where?: string;
  to?: number[];
  marked?: boolean;
}

export interface Overview extends Summary, Verdict {
  findings: Finding[];
  /** The present key of the finding that was asked for. */
  linked?: string;
  phases?: { name: string; waits?: boolean; untraced?: boolean; seconds: number }[];
  sampled?: boolean;
  signals?: string[];
  figures?: string[];
  budget?: Budget;
  rl?: RL;
  joined?: boolean;
  training?: Training;
  rollouts?: Rollouts;
  serving?: Serving;
  traced?: boolean;
}

export interface Budget {
  seconds: number;
  parts: Record<string, number>;
  code?: { function: string; place: string; part: string; seconds: number; library?: boolean }[];
  phases?: { name: string; part: string; seconds: number }[];
  unknown_spans?: { name: string; seconds: number }[];
  gap_seconds?: number;
  idle_seconds?: number;
}

export interface Training {
  ranks: number;
  world_size?: number;
  hosts?: number;
  steps?: number;
  step_seconds?: Dist;
  phases?: Record<string, Dist>;
  waits?: string[];
  goodput?: { share?: number; at_most?: boolean };
  tokens_per_second?: number;
  samples_per_second?: number;
  mfu?: number;
  mfu_basis?: { flops_per_token: number; peak_flops: number };
  gpu?: GPU;
  gpu_model?: string;
}

export interface Split {
  compute: number;
  communication: number;
  idle: number;
  seconds: number;
}

export interface Collective {
  operation: string;
  group?: string;
  description?: string;
  ranks: number[];
  calls: number;
  bytes?: number;
  exposed_seconds: number;
  wire_seconds: number;
  waiting_seconds: number;
  may_include_waiting?: boolean;
  bus_bytes_per_second?: number;
}

export interface IdleSite {
  phase: string;
  operator?: string;
  function?: string;
  place?: string;
  seconds: number;
}

export interface GPU extends Partial<Split> {
  source?: "profiler" | "samples";
  idle_error?: number;
  hours?: number;
  ranks?: (Split & { rank: number })[];
  phases?: (Split & { phase: string })[];
  idle_causes?: { cause: string; seconds: number; sites: IdleSite[] }[];
  profiled?: Split & { steps: number };
  kernel_kinds?: { kind: string; seconds: number }[];
  kernels?: { name: string; kind: string; calls: number; seconds: number }[];
  collectives?: Collective[];
  memory?: { rank: number; peak_bytes: number; free_bytes: number; retries: number };
}

export interface Rollouts {
  count: number;
  status: Record<string, number>;
  stages: Record<string, Dist> | null;
  self_seconds: Record<string, number> | null;
  stage_order: string[] | null;
  steps?: number;
  step_seconds?: Dist;
  mean_reward?: number;
  errors?: { stage?: string; cause: string; example: string; count: number; failed: number }[];
  workers?: { name: string; place?: string; calls: number; seconds_per_token: number; load: number; ratio?: number }[];
  workers_cut?: number;
}

export interface Figures {
  requests: number;
  errors: number;
  cancelled?: number;
  estimated?: boolean;
  longest_gap?: Dist;
  ttft?: Dist;
  tpot?: Dist;
  e2e?: Dist;
  queue?: Dist;
  kv_transfer?: Dist;
  requests_per_second?: number;
  output_tokens_per_second?: number;
  in_flight?: number;
}

export type Latency = "e2e" | "ttft" | "tpot" | "queue" | "kv_transfer";

export interface Example {
  request_id?: string;
  trace_id?: string;
  seconds?: number;
}

export interface Tail {
  median: { seconds: number; parts?: Record<string, number> };
  slowest: { seconds: number; parts?: Record<string, number> };
  part?: string;
  examples?: Example[];
}

export interface Interval extends Figures {
  start: string;
  running?: number;
  waiting?: number;
  kv_usage?: number;
  cache_hits?: number;
}

export interface Serving extends Figures {
  error_causes?: { cause: string; count: number; example?: Example }[];
  replicas?: (Figures & { replica?: string; service?: string; role?: string; verdict?: string })[];
  timeline?: { interval_seconds: number; intervals: Interval[] };
  goodput?: { share?: number; estimated?: boolean };
  capacity?: { loads: { seconds: number; offered: number; served: number; goodput: number }[]; verdict: string };
  slowest_e2e?: Tail;
  slowest_ttft?: Tail;
}

export interface Lane {
  ranks: Range;
  rank: number;
  host?: string;
  marked?: boolean;
}

export interface Part {
  name: string;
  seconds: Values;
}

export interface StepRef {
  step?: number;
  round?: number;
}

export interface Rollout {
  id: string;
  status: string;
  step?: number;
  group?: string;
  start: string;
  seconds?: number;
  reward?: number;
  workers?: string[];
  output_tokens?: number;
  error?: string;
  open_stage?: string;
  path: { stage: string; self_seconds: number; critical_seconds: number }[];
}

export interface Origin {
  run: string;
  service?: string;
  host?: string;
  rank?: number;
  /** This tells apart the processes and ranks whose ids are the same. */
  sender?: string;
}

export interface Attribute {
  key: string;
  value: string;
}

export interface Log extends Origin {
  time?: string;
  severity?: string;
  event?: string;
  body?: string;
  attributes: Attribute[];
  trace_id?: string;
  span_id?: string;
}

export interface Match {
  kind: string;
  id: string;
  run: string;
  start?: string;
  process?: string;
  rollout?: Rollout;
}

/** A span of a trace. A number that is left out is zero; trace, name and process are indexes of the trace's texts. */
export interface Row {
  id: string;
  trace?: number;
  name?: number;
  process?: number;
  sender?: number;
  depth?: number;
  at?: string;
  offset?: number;
  seconds?: number;
  self?: number;
  critical?: number;
  on_path?: boolean;
  open?: boolean;
  failed?: boolean;
  parts?: { name: string; seconds: number }[];
}

export interface Trace {
  choices?: Match[];
  match?: Match;
  seconds?: number;
  notes?: string[];
  texts?: string[];
  spans?: Row[];
  selected?: number;
}

export interface RL {
  asynchronous: boolean;
  colocated: boolean;
  seconds: number;
  trainer_idle_seconds: number;
  generators_idle_seconds?: number;
}
