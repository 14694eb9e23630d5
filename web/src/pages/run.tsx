import { useData } from "../data";
import { age, count, figure, kindName, percent, seconds, whole } from "../format";
import { Empty, Loaded, Prose } from "../parts/states";
import { type Job, jobOf, jobs, pictures } from "../pictures";
import { findingOf, type PictureProps, stopOf } from "../pictures/picture";
import { href, type Route } from "../route";
import type { Overview } from "../types";
import { Findings } from "./findings";
import { Logs } from "./logs";
import { Metrics } from "./metrics";
import { RolloutList } from "./rollout-list";
import { lengthOf } from "./runs";
import { Search } from "./search";
import { TracePage } from "./trace";

/** Returns the figures that sum a run up. */
export function headlines({ training: t, rollouts: r, serving: s }: Overview): [name: string, value: string][] {
  const about = s?.estimated ? "≈ " : "";
  const all: [string, string | false | 0 | undefined][] = [
    ["Ranks", t && `${whole(t.ranks)}${(t.world_size ?? 0) > t.ranks ? ` of ${whole(t.world_size)}` : ""}`],
    ["Steps", (t?.steps ?? r?.steps) && whole(t?.steps ?? r?.steps)],
    ["Median step", (t?.step_seconds ?? r?.step_seconds) && seconds((t?.step_seconds ?? r?.step_seconds)?.p50)],
    ["Goodput", t?.goodput?.share && percent(t.goodput.share)],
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
  return all.flatMap(([name, value]) => (value ? [[name, value]] : []));
}

function contentsOf(run: Overview): string {
  if (run.dumps && !run.spans) return count(run.dumps, "flight-recorder dump");
  return `${run.serving && !run.spans ? "Metrics" : count(run.spans, "span")} over ${lengthOf(run)}`;
}

export function RunTitle({ id, run }: { id: string; run?: Overview }) {
  return (
    <div class="title">
      <div>
        <h1>{id}</h1>
        <p>{run ? `${contentsOf(run)}, last active ${age(run.end)}` : "\u00a0"}</p>
      </div>
      <dl class="headlines">
        {run &&
          headlines(run).map(([name, value]) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ))}
      </dl>
    </div>
  );
}

export function RunPages({ id, route: { page, view } }: { id: string; route: Route }) {
  const overview = useData<Overview>("run", { run: id });
  const run = overview.data;
  const job = jobs.find((name) => name === page);
  const tabs = ["findings", ...jobs.filter((name) => run?.[name]), "metrics", "logs", "search"];
  // These read records, and need not wait for the analysis.
  const Records = { metrics: Metrics, logs: Logs, search: Search, trace: TracePage }[page];
  return (
    <>
      <RunTitle id={id} run={run} />
      <nav class="tabs" aria-label="This run">
        {(page === "trace" ? [...tabs, page] : tabs).map((tab) => (
          <a
            key={tab}
            href={tab === "trace" ? href(tab, view) : href(tab, { run: id })}
            aria-current={tab === page ? "page" : undefined}
          >
            {tab}
            {tab === "findings" && run && run.findings.length > 0 && <span class="kind">{run.findings.length}</span>}
          </a>
        ))}
      </nav>
      {Records ? (
        <Records view={view} />
      ) : (
        <Loaded reply={overview} doing="Analysing the run">
          {(run) => (job ? <JobPage key={job} job={job} run={run} view={view} /> : <Findings run={run} view={view} />)}
        </Loaded>
      )}
    </>
  );
}

export function JobPage({ job, ...props }: PictureProps & { job: Job }) {
  const { run, view, plain } = props;
  if (!run[job]) return <Empty>This run has no {job} spans.</Empty>;
  // A run that has stopped says so on its training page, whichever finding led there.
  const stop = job === "training" && !plain ? stopOf(run) : undefined;
  const noted = new Set([stop, findingOf(props)].filter((finding) => finding !== undefined));
  const stopped = view.step === "end" || (!plain && run.findings.some((f) => f.pictures.includes("stacks")));
  const shown = Object.entries(pictures[job]).filter(
    ([name]) =>
      (name !== "stacks" || stopped) &&
      jobOf(run, name) === job &&
      (name !== "waits" || !plain) &&
      (!["heatmap", "steps", "progress", "timeline"].includes(name) || run.training?.steps || stopped),
  );
  return (
    <>
      {[...noted].map((finding) => (
        <p key={finding.key} class="note blamed">
          <b>{kindName(finding.kind)}</b>
          <span>
            <Prose text={finding.summary} />
          </span>
        </p>
      ))}
      {job === "training" && !run.training?.steps && !stopped && (
        <Empty>No span of this run marks a finished step. Its findings page says what to turn on.</Empty>
      )}
      <div class="figures">
        {shown.map(([name, Picture]) => (
          <Picture key={name} {...props} />
        ))}
        {job === "rollouts" && !plain && <RolloutList {...props} />}
      </div>
    </>
  );
}
