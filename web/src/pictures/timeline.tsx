import { range, rankName, seconds } from "../format";
import { Input, Move, Stepper } from "../parts/controls";
import { Figure, Legend } from "../parts/layout";
import { axisHeight, leftMargin, type Pen } from "../parts/pen";
import { Plot } from "../parts/plot";
import { type Ink, phaseInks } from "../theme";
import type { Lane } from "../types";
import { Drawn, linkTo, type PictureProps, rowHeight, withUse } from "./picture";

interface Segment {
  from: number;
  to: number;
  name: string;
  at: string;
  seconds: number;
  open?: boolean;
}

interface Data {
  step: number;
  end?: boolean;
  previous?: number;
  next?: number;
  seconds: number;
  slots: number;
  rows: (Lane & { segments: Segment[] })[];
}

export function Timeline(props: PictureProps) {
  const { view, plain } = props;
  return (
    <Drawn<Data>
      name="timeline"
      props={props}
      parameters={{ step: view.step, ranks: view.ranks }}
      pin={(data) => ({ step: data.end ? "end" : data.step })}
      frame={(picture, { data, loading }) => (
        <Figure
          title={data?.end ? "Where each rank stopped" : `Every rank in ${data ? `step ${data.step}` : "one step"}`}
          caption={withUse(
            data?.end
              ? `From the start of step ${data.step} on. Stripes are time in which no span ended.`
              : "Each row counts from its own start of the step.",
            "Click a span to open its trace.",
          )}
          controls={
            !plain && (
              <>
                <Stepper noun="step" reply={{ data, loading }} choose={(step: number) => ({ step })}>
                  <Input label="Step" name="step" value={view.step ?? (data?.end ? "end" : data?.step)} />
                </Stepper>
                <Move to={data?.end ? undefined : { step: "end" }}>End of run</Move>
              </>
            )
          }
        >
          {picture}
        </Figure>
      )}
    >
      {(data) => <Rows data={data} {...props} />}
    </Drawn>
  );
}

/** Shortens each dotted name from the left, until it fits in the median of its segments. */
function labelsOf(pen: Pen, data: Data, slot: number): Map<string, string> {
  const widths = new Map<string, number[]>();
  for (const { name, from, to } of data.rows.flatMap((row) => row.segments)) {
    if (!widths.has(name)) widths.set(name, []);
    widths.get(name)?.push((to - from) * slot);
  }
  return new Map(
    [...widths].map(([name, all]) => {
      const room = (all.sort((a, b) => a - b)[all.length >> 1] ?? 0) - 12;
      const parts = name.split(".").slice(-4);
      while (parts.length > 1 && pen.measure(parts.join(".")) > room) parts.shift();
      return [name, parts.join(".")];
    }),
  );
}

function Rows({ data, run }: PictureProps & { data: Data }) {
  const inkOf = phaseInks(run);
  const tall = rowHeight(data.rows.length, 24);
  const top = 4;
  const gap = tall > 10 ? 3 : 1;
  const bottom = top + tall * data.rows.length;

  const paint = (pen: Pen, width: number) => {
    const slot = (width - leftMargin) / data.slots;
    pen.secondsAxis(leftMargin, width - leftMargin, top, bottom, data.seconds);
    pen.laneLabels(data.rows, top - gap / 2, tall);
    const labels = labelsOf(pen, data, slot);
    return data.rows.map((row, r) => {
      const [y, h] = [top + r * tall, tall - gap];
      const marks = row.segments.map((segment) => {
        const [x, w] = [leftMargin + segment.from * slot, (segment.to - segment.from) * slot];
        const ink = inkOf(segment.name);
        pen.box(x, y, w - (w > 4 ? 1 : 0), h, ink, segment.open ? 0.35 : 1);
        if (segment.open) pen.stripes(x, y, w, h, row.marked ? "blame-soft" : "wait");
        const label = `${labels.get(segment.name)}${segment.open ? " (never ended)" : ""}`;
        if (h > 13) pen.text(label, x + 5, y + h / 2, "left", ink === "wait" || segment.open ? "text" : `on-${ink}`, w - 10);
        return { x, y, w, h, datum: { row, segment } };
      });
      const stopped = leftMargin + (row.segments.at(-1)?.to ?? 0) * slot;
      if (data.end && stopped < width - 1) pen.stripes(stopped, y, width - stopped, h, row.marked ? "blame" : "wait");
      return marks;
    });
  };

  const names = new Set(data.rows.flatMap((row) => row.segments.map((s) => s.name)));
  const inks = new Set([...names].map(inkOf));
  const legend = [...names].map((name): [string, Ink] => [name, inkOf(name)]).filter(([, ink]) => ink.startsWith("series"));
  if (inks.has("wait")) legend.push(["waiting for other ranks", "wait"]);
  if (inks.has("other")) legend.push(["other", "other"]);
  return (
    <>
      <Plot
        label={`A timeline of every rank in step ${data.step}`}
        height={bottom + axisHeight}
        source={data}
        paint={paint}
        describe={({ row, segment }) => [
          segment.name,
          `${segment.open ? "Still open after " : ""}${seconds(segment.seconds)} on ${rankName(row.rank)}${row.host ? ` (${row.host})` : ""}`,
          row.ranks[0] !== row.ranks[1] && `The ${data.end ? "first to stop" : "busiest"} of ranks ${range(row.ranks)}`,
        ]}
        first={({ row }) => row.marked}
        link={({ row, segment }) => {
          // A span that never ended is not stored, so the last that did stands in.
          const span = segment.open ? row.segments.findLast((s) => !s.open) : segment;
          return (
            span &&
            linkTo("trace", { run: run.id, at: span.at, seconds: span.seconds, rank: row.rank < 0 ? undefined : row.rank })
          );
        }}
      />
      <Legend items={legend} />
    </>
  );
}
