import type { FunctionComponent } from "preact";
import type { Overview } from "../types";
import { Budget } from "./budget";
import { Flame } from "./flame";
import { Collectives, GPUSplit, Kernels } from "./gpu";
import { Heatmap } from "./heatmap";
import { Lanes } from "./lanes";
import type { PictureProps } from "./picture";
import { RLStep } from "./rl-step";
import { RolloutBars } from "./rollout-bars";
import { RolloutErrors, RolloutSteps, Stages, Workers } from "./rollouts";
import { Scatter } from "./scatter";
import { Capacity, Latencies, Load, Parts, Percentiles, Replicas, RequestErrors } from "./serving";
import { Signals } from "./signals";
import { Timeline } from "./timeline";
import { Phases, Progress, Stacks, StepTimes } from "./training";
import { Waits } from "./waits";

export const jobs = ["training", "rollouts", "serving"] as const;
export type Job = (typeof jobs)[number];

/** Each job's pictures in the order of its page, under the names by which findings ask for them. */
export const pictures: Record<Job, Record<string, FunctionComponent<PictureProps>>> = {
  training: {
    waits: Waits,
    budget: Budget,
    "rl-step": RLStep,
    gpu: GPUSplit,
    lanes: Lanes,
    kernels: Kernels,
    collectives: Collectives,
    heatmap: Heatmap,
    timeline: Timeline,
    stacks: Stacks,
    steps: StepTimes,
    flame: Flame,
    signals: Signals,
    progress: Progress,
    phases: Phases,
  },
  rollouts: {
    "rollout-steps": RolloutSteps,
    "rl-step": RLStep,
    "rollout-bars": RolloutBars,
    stages: Stages,
    workers: Workers,
    "rollout-errors": RolloutErrors,
  },
  serving: {
    scatter: Scatter,
    percentiles: Percentiles,
    load: Load,
    capacity: Capacity,
    parts: Parts,
    replicas: Replicas,
    latencies: Latencies,
    "request-errors": RequestErrors,
  },
};

/** Returns the job on whose page a picture is. The whole step is on that of the rollouts, if the run has any. */
export const jobOf = (run: Overview, picture: string | undefined) =>
  jobs.findLast((job) => picture !== undefined && picture in pictures[job] && (picture !== "rl-step" || run[job]));
