import { count, instant, latencyNames, seconds, timeLabels, unixSeconds, whole } from "../format";
import { Move, Select } from "../parts/controls";
import { Figure, type Key, Legend } from "../parts/layout";
import { axisHeight, clockSteps, leftMargin, type Pen, ticks } from "../parts/pen";
import { Plot } from "../parts/plot";
import { go, href } from "../route";
import type { Latency } from "../types";
import { Drawn, findingOf, linkTo, type PictureProps, rangeOf, withUse } from "./picture";

interface Point {
  at: string;
  seconds?: number;
  e2e?: number;
  error?: string;
  cancelled?: boolean;
  replica?: string;
  input_tokens?: number;
  output_tokens?: number;
  shared: number;
  marked?: boolean;
}

interface Data {
  measure: Latency;
  measures: Latency[];
  role?: string;
  requests: number;
  cancelled?: number;
  points: Point[];
}

const height = 300;
/** The bottom of the scale, as on the server. */
const minLatency = 1e-4;

export function Scatter(props: PictureProps) {
  const { run, view, plain } = props;
  if (!run.traced) return null;
  return (
    <Drawn<Data>
      name="scatter"
      props={props}
      parameters={{ measure: view.measure, window: view.window, height }}
      frame={(picture, { data }) => (
        <Figure
          title={data ? `${latencyNames[data.measure]}, for each ${data.role ? `${data.role} leg` : "request"}` : "Requests"}
          caption={withUse(
            "By time of arrival (UTC), on a logarithmic scale.",
            "Click a point to open its trace, or drag to zoom.",
          )}
          controls={
            !plain && (
              <>
                {view.window && <Move to={{ window: undefined }}>Zoom out</Move>}
                <Select
                  label="Show"
                  name="measure"
                  value={view.measure ?? data?.measure}
                  options={(data?.measures ?? ["e2e"]).map((m) => [m, latencyNames[m]])}
                />
              </>
            )
          }
        >
          {picture}
        </Figure>
      )}
    >
      {(data) => <Points data={data} {...props} />}
    </Drawn>
  );
}

function logTicks(low: number, high: number): number[] {
  if (high / low < 6) return ticks(low, high, 5);
  const multiples = high / low > 2000 ? [1] : [1, 2, 5];
  return [-4, -3, -2, -1, 0, 1, 2, 3, 4].flatMap((p) => multiples.map((m) => m * 10 ** p)).filter((v) => v >= low && v <= high);
}

function Points({ data, ...props }: PictureProps & { data: Data }) {
  const { run, view } = props;
  const finding = findingOf(props);
  const { points } = data;
  const failures = points.some((p) => p.error !== undefined);
  const top = failures ? 34 : 10;
  const bottom = height - axisHeight;
  const values = points.flatMap((p) => (p.seconds === undefined ? [] : [Math.max(p.seconds, minLatency)])).sort((a, b) => a - b);
  const [low, high] = [(values[0] ?? 1) / 1.15, (values.at(-1) ?? 1) * 1.15];
  const [first = 0, last = 0] = [points[0], points.at(-1)].map((p) => p && unixSeconds(p.at));

  const paint = (pen: Pen, width: number) => {
    const xOf = (time: number) => leftMargin + 6 + ((time - first) / (last - first || 1)) * (width - leftMargin - 12);
    const yOf = (s: number) => bottom - (Math.log(Math.max(s, minLatency) / low) / Math.log(high / low)) * (bottom - top);
    if (finding?.window) {
      const [from = 0, to = 0] = finding.window.map((t) => Math.min(Math.max(xOf(unixSeconds(t)), leftMargin), width));
      pen.box(from, 0, to - from, bottom, "blame", 0.08);
    }
    for (const tick of logTicks(low, high)) {
      pen.box(leftMargin, yOf(tick), width, 1, "grid");
      pen.text(`${tick === minLatency ? "≤ " : ""}${seconds(tick)}`, leftMargin - 12, yOf(tick), "right");
    }
    const times = ticks(first, last, Math.min((width - leftMargin) / 110, last - first), clockSteps);
    timeLabels(times).forEach((label, i) => {
      pen.tickLabel(label, xOf(times[i] ?? 0), bottom + 14, width);
    });
    if (failures) pen.text("failed", leftMargin - 12, 12, "right", "blame");
    const marks = points.map((p) => ({
      x: xOf(unixSeconds(p.at)) - 3,
      y: (p.seconds === undefined ? 12 : yOf(p.seconds)) - 3,
      w: 6,
      h: 6,
      datum: p,
    }));
    for (const { x, y, datum } of marks.toSorted((a, b) => Number(a.datum.marked ?? 0) - Number(b.datum.marked ?? 0))) {
      if (datum.seconds === undefined) pen.text("✕", x + 3, y + 3, "center", "blame");
      else if (datum.cancelled) pen.text("○", x + 3, y + 3, "center", datum.marked ? "blame" : "good");
      else pen.dot(x + 3, y + 3, datum.marked ? "blame" : "series-1", datum.marked);
    }
    // Each is a row, so that the arrow keys go from the failures to the others.
    return [marks.filter((m) => m.datum.seconds === undefined), marks.filter((m) => m.datum.seconds !== undefined)];
  };

  const legend: Key[] = [
    [
      `${count(data.requests, "request")}${points.length < data.requests ? "; of those that overlap, the slowest is drawn" : ""}`,
      "series-1",
      "dot",
    ],
  ];
  if (points.some((p) => p.marked && p.seconds !== undefined)) {
    legend.push([`those that ${finding ? "the" : "a"} finding is about`, "blame", "diamond"]);
  }
  return (
    <>
      <Plot<Point>
        label="Requests by arrival and latency"
        height={height}
        source={data}
        paint={paint}
        describe={(p) => [
          p.error === undefined ? `${latencyNames[data.measure]}: ${seconds(p.seconds)}` : `Failed: ${p.error}`,
          p.cancelled && `Cancelled after ${seconds(p.e2e)}`,
          `Arrived at ${instant(p.at, 23)}${p.replica ? ` on ${p.replica}` : ""}`,
          Boolean(p.input_tokens ?? p.output_tokens) && `Tokens: ${whole(p.input_tokens)} in, ${whole(p.output_tokens)} out`,
          p.shared > 1 && `It stands for ${whole(p.shared)} requests`,
        ]}
        first={(p) => p.marked}
        link={(p) => linkTo("trace", { run: run.id, at: p.at, seconds: p.e2e })}
        zoom={
          linkTo("serving", view)
            ? (inside) => go(href("serving", { ...view, window: rangeOf(inside.map((p) => Date.parse(p.at))), show: "scatter" }))
            : undefined
        }
      />
      <Legend items={legend} />
      {data.cancelled && (
        <p class="aside">○ {whole(data.cancelled)} were cancelled. One that lacks this latency is drawn at its cut-off.</p>
      )}
    </>
  );
}
