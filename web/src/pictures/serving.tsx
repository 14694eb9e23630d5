import { figure, kindName, latencyNames, percent, seconds, unixSeconds, whole } from "../format";
import { Bar, DistTable, Figure, Legend, Numbers, type Piece, Table } from "../parts/layout";
import { type Line, Lines, type Shade } from "../parts/lines";
import { Empty } from "../parts/states";
import { css, type Ink, seriesInk } from "../theme";
import type { Example, Interval, Latency, Tail } from "../types";
import { coverage, findingsOf, linkTo, type PictureProps } from "./picture";

function OverTime({
  title,
  lines,
  formatY,
  ...props
}: PictureProps & { title: string; lines: Line[]; formatY?: (y: number) => string }) {
  const shades = findingsOf(props).flatMap(({ window, kind }): Shade[] =>
    window ? [{ range: [unixSeconds(window[0]), unixSeconds(window[1])], ink: "blame", name: kindName(kind) }] : [],
  );
  if (!lines.some((line) => line.values.some((value) => value))) return null;
  const x = (props.run.serving?.timeline?.intervals ?? []).map((interval) => unixSeconds(interval.start));
  return (
    <div>
      <h4>{title}</h4>
      <Lines label={title} x={x} lines={lines} formatY={formatY} shades={shades} height={170} />
    </div>
  );
}

const lineOf = ({ run }: PictureProps, name: string, ink: Ink, value: (f: Interval) => number | undefined): Line => ({
  name,
  ink,
  values: (run.serving?.timeline?.intervals ?? []).map((interval) => value(interval) ?? null),
});

export function Percentiles(props: PictureProps) {
  const percentiles = (latency: Latency) =>
    (["p99", "p90", "p50"] as const).map((p, i) => lineOf(props, p, seriesInk([3, 1, 0][i] ?? 0), (f) => f[latency]?.[p]));
  return (
    <Figure
      title="Latency over time"
      caption={
        props.run.serving?.estimated
          ? "Estimated from the servers' histograms, as they counted them in each interval (UTC)."
          : "Of the requests that arrived in each interval (UTC)."
      }
    >
      {!props.run.serving?.timeline && <Empty>There are too few requests to show how latency changes.</Empty>}
      <div class="thirds">
        {(["ttft", "tpot", "e2e"] as const).map((latency) => (
          <OverTime key={latency} title={latencyNames[latency]} lines={percentiles(latency)} formatY={seconds} {...props} />
        ))}
      </div>
    </Figure>
  );
}

export function Load(props: PictureProps) {
  if (!props.run.serving?.timeline) return null;
  const { errors, cancelled, estimated, timeline } = props.run.serving;
  // A count of zero is left out of an interval, and so is everything else if the server was not scraped in it.
  const hasGauges = timeline.intervals.some((f) => f.running !== undefined);
  const wasMissed = (f: Interval) => estimated && hasGauges && f.running === undefined && !f.requests;
  const line = (name: string, value: (f: Interval) => number | undefined, ink: Ink = "series-1") =>
    lineOf(props, name, ink, (f) => (wasMissed(f) ? undefined : (value(f) ?? 0)));
  const arrivals = [line(estimated ? "ended" : "arrived", (f) => f.requests_per_second)];
  if (errors > 0) arrivals.push(line("failed", (f) => f.errors / timeline.interval_seconds, "series-4"));
  if (cancelled) arrivals.push(line("cancelled", (f) => (f.cancelled ?? 0) / timeline.interval_seconds, "series-2"));
  const present = hasGauges
    ? [lineOf(props, "running", "series-1", (f) => f.running), lineOf(props, "waiting", "series-5", (f) => f.waiting)]
    : [line("in flight", (f) => f.in_flight)];
  const cache = [lineOf(props, "KV use", "series-1", (f) => f.kv_usage), lineOf(props, "hits", "series-3", (f) => f.cache_hits)];
  return (
    <Figure title="Load over time">
      <div class="thirds">
        <OverTime title={present.length > 1 ? "Running and waiting" : "Requests in flight"} lines={present} {...props} />
        <OverTime title="KV cache use" lines={cache.slice(0, 1)} formatY={percent} {...props} />
        <OverTime title="Prefix cache hits" lines={cache.slice(1)} formatY={percent} {...props} />
        <OverTime title="Requests a second" lines={arrivals} {...props} />
        <OverTime title="Output tokens a second" lines={[line("tokens", (f) => f.output_tokens_per_second)]} {...props} />
      </div>
    </Figure>
  );
}

export function Capacity({ run }: PictureProps) {
  const capacity = run.serving?.capacity;
  if (!capacity) return null;
  const maxOffered = Math.max(...capacity.loads.map((load) => load.offered));
  const good = run.serving?.goodput ? "met the limits" : "were answered, and met no queue";
  return (
    <Figure title="Capacity" caption={`Requests a second at each load that was seen. The good ones ${good}.`}>
      <p>{capacity.verdict}</p>
      <Table headings={["Good, of what was offered", "Offered ", "Served ", "Good ", "For "]}>
        {capacity.loads.map(({ offered, served, goodput, seconds: length }) => (
          <tr key={offered}>
            <td class="stretch">
              <div class="bar" role="img" aria-label={`${percent(goodput / offered)} good`}>
                <i style={{ width: `${(100 * goodput) / maxOffered}%`, background: css("series-1") }} />
                <i style={{ width: `${(100 * (offered - goodput)) / maxOffered}%`, background: css("other") }} />
              </div>
            </td>
            <Numbers of={[...[offered, served, goodput].map((rate) => figure(Number(rate.toPrecision(3)))), seconds(length)]} />
          </tr>
        ))}
      </Table>
    </Figure>
  );
}

export const partInks: Record<string, Ink> = {
  routing: "series-6",
  front_end: "series-3",
  queue: "series-5",
  prefill: "series-2",
  kv_transfer: "series-4",
  decode: "series-1",
};

function ExampleLink({ run, example }: { run: string; example: Example }) {
  const { trace_id, request_id } = example;
  // One trace may hold many requests, but a short id is a counter, which each server repeats.
  const id = (request_id?.length ?? 0) > 8 ? request_id : (trace_id ?? request_id);
  return (
    <a href={linkTo("trace", { run, id })} class="id">
      {request_id ?? trace_id?.slice(0, 12)}
    </a>
  );
}

function Breakdown({ run, title, tail }: { run: string; title: string; tail: Tail | undefined }) {
  if (!tail) return null;
  const nameOf = (part: string) =>
    part === "prefill" && tail.slowest.parts?.queue === undefined ? "queue and prefill" : kindName(part);
  const piecesOf = ({ parts = {}, seconds }: Tail["median"]): Piece[] => {
    const known = Object.entries(partInks).flatMap(([part, ink]): Piece[] =>
      parts[part] ? [[nameOf(part), parts[part], ink]] : [],
    );
    return known.length > 0 ? known : [["not split", seconds, "other"]];
  };
  const longest = Math.max(...[tail.median, tail.slowest].map((b) => piecesOf(b).reduce((sum, [, s]) => sum + s, 0)));
  return (
    <div>
      <h4>{title}</h4>
      {(["median", "slowest"] as const).map((which) => (
        <div class="breakdown" key={which}>
          <span>{which === "median" ? "Median" : "Slowest 1%"}</span>
          <Bar pieces={piecesOf(tail[which])} whole={longest} />
          <b>{seconds(tail[which].seconds)}</b>
        </div>
      ))}
      <Legend items={piecesOf(tail.slowest).map(([name, , ink]) => [name, ink])} />
      <p class="aside">
        {tail.part && (
          <>
            The slowest lose most in <b>{nameOf(tail.part)}</b>: {seconds(tail.slowest.parts?.[tail.part])}, against{" "}
            {seconds(tail.median.parts?.[tail.part])}.{" "}
          </>
        )}
        {tail.examples && "Examples: "}
        {tail.examples?.map((example, i) => (
          <span key={i}>
            {i > 0 && ", "}
            <ExampleLink run={run} example={example} />
          </span>
        ))}
      </p>
    </div>
  );
}

export function Parts({ run }: PictureProps) {
  if (!run.serving?.slowest_e2e && !run.serving?.slowest_ttft) return null;
  return (
    <Figure title="Where a request's time goes">
      <div class="halves">
        <Breakdown run={run.id} title={latencyNames.ttft} tail={run.serving.slowest_ttft} />
        <Breakdown run={run.id} title={latencyNames.e2e} tail={run.serving.slowest_e2e} />
      </div>
    </Figure>
  );
}

export function Replicas(props: PictureProps) {
  const replicas = props.run.serving?.replicas ?? [];
  if (replicas.length < 2) return null;
  const blamed = findingsOf(props).flatMap((f) => f.replica ?? []);
  const latencies = (["ttft", "tpot"] as const).filter((latency) => replicas.some((r) => r[latency]));
  const slowest = latencies.map((latency) => Math.max(...replicas.map((r) => r[latency]?.p50 ?? 0)));
  return (
    <Figure title="Replicas" caption="Medians. A replica is called slow only if it is slower than its peers for the same tokens.">
      <Table
        headings={[
          "Replica",
          ...latencies.flatMap((latency) => [latencyNames[latency], " "]),
          "p99 end to end ",
          "Requests ",
          "Errors ",
        ]}
      >
        {replicas.map((r, i) => {
          const marked = blamed.includes(r.replica ?? "");
          return (
            <tr key={i} class={marked ? "marked" : undefined}>
              <td class="name">
                {r.replica ?? `${r.service ?? "server"} (unnamed)`}
                {[r.role, r.verdict].map(
                  (tag) =>
                    tag && (
                      <span key={tag} class="tag">
                        {tag}
                      </span>
                    ),
                )}
              </td>
              {latencies.map((latency, n) => (
                <>
                  <td class="stretch">
                    <Bar
                      pieces={[[latencyNames[latency], r[latency]?.p50 ?? 0, marked ? "blame" : "series-1"]]}
                      whole={slowest[n] || 1}
                    />
                  </td>
                  <Numbers of={[seconds(r[latency]?.p50)]} />
                </>
              ))}
              <Numbers of={[seconds(r.e2e?.p99), whole(r.requests), whole(r.errors)]} />
            </tr>
          );
        })}
      </Table>
    </Figure>
  );
}

export function Latencies({ run }: PictureProps) {
  const rows = Object.entries(latencyNames).flatMap(([latency, name]) => {
    const dist = run.serving?.[latency as Latency];
    return dist ? [{ name, dist }] : [];
  });
  if (run.serving?.longest_gap) rows.push({ name: "Longest gap in a stream", dist: run.serving.longest_gap });
  if (rows.length === 0) return null;
  // Only times narrow the requests. They have no steps.
  const covered = (run.narrowed?.since ?? run.narrowed?.until) ? coverage(run) : "the whole run";
  const caption = run.serving?.estimated
    ? `Over ${covered}, from the servers' histograms: all but the count and the mean are estimates.`
    : `Over ${covered}. Failed requests are left out, and cancelled ones have no end-to-end time.`;
  return (
    <Figure title="Latency" caption={caption}>
      <DistTable of="Measure" rows={rows} />
    </Figure>
  );
}

export function RequestErrors({ run }: PictureProps) {
  const causes = run.serving?.error_causes ?? [];
  if (causes.length === 0) return null;
  return (
    <Figure title="Errors">
      <Table headings={["Cause", "Example", "Requests "]}>
        {causes.map(({ cause, example, count }) => (
          <tr key={cause}>
            <td class="text">{cause}</td>
            <td>{example && <ExampleLink run={run.id} example={example} />}</td>
            <Numbers of={[whole(count)]} />
          </tr>
        ))}
      </Table>
    </Figure>
  );
}
