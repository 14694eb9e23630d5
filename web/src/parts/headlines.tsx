import { figure, percent, seconds, whole } from "../format";
import type { Overview } from "../types";

/** The figures that sum a run up. */
export function Headlines({ run: { training: t, rollouts: r, serving: s } }: { run: Overview }) {
  const about = s?.estimated ? "≈ " : "";
  const all: [string, string | false | 0 | undefined][] = [
    ["Ranks", t && `${whole(t.ranks)}${(t.world_size ?? 0) > t.ranks ? ` of ${whole(t.world_size)}` : ""}`],
    ["Steps", (t?.steps ?? r?.steps) && whole(t?.steps ?? r?.steps)],
    ["Median step", (t?.step_seconds ?? r?.step_seconds) && seconds((t?.step_seconds ?? r?.step_seconds)?.p50)],
    ["Goodput", t?.goodput?.share && `${t.goodput.at_most ? "≤ " : ""}${percent(t.goodput.share)}`],
    ["GPU idle", t?.gpu?.idle !== undefined && `${t.gpu.source === "samples" ? "≈ " : ""}${percent(t.gpu.idle)}`],
    ["MFU, estimated", t?.mfu && percent(t.mfu)],
    ["Tokens a second", t?.tokens_per_second && figure(t.tokens_per_second)],
    ["Samples a second", !t?.tokens_per_second && t?.samples_per_second && figure(t.samples_per_second)],
    ["Rollouts", r && whole(r.count)],
    ["Mean reward", r?.mean_reward !== undefined && figure(Number(r.mean_reward.toPrecision(3)))],
    ["Requests", s?.requests && whole(s.requests)],
    ["Errors", s?.requests && whole(s.errors)],
    ["Cancelled", s?.cancelled && whole(s.cancelled)],
    ["Met the limits", s?.goodput?.share !== undefined && `${about}${percent(s.goodput.share)}`],
    ["Median TTFT", s?.ttft && `${about}${seconds(s.ttft.p50)}`],
    ["p99 end to end", s?.e2e && `${about}${seconds(s.e2e.p99)}`],
    ["Output tokens a second", !s?.requests && s?.output_tokens_per_second && figure(s.output_tokens_per_second)],
  ];
  return (
    <dl class="headlines">
      {all
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
