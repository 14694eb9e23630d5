import { range, rankName, seconds, signed, stepsName } from "../format";
import { Move, Select } from "../parts/controls";
import { Figure, gapKey, Legend } from "../parts/layout";
import { axisHeight, leftMargin, type Pen, ticks } from "../parts/pen";
import { Plot } from "../parts/plot";
import { go, href } from "../route";
import type { Lane, Range, Values } from "../types";
import {
  columnEdges,
  Drawn,
  findingOf,
  gapIndexes,
  linkTo,
  linkToStep,
  type PictureProps,
  rangeOf,
  rowHeight,
  withUse,
} from "./picture";

interface Data {
  measure: string;
  relative: boolean;
  columns: Range[];
  rows: (Lane & { seconds: Values; cell_ranks?: number[]; cell_steps?: number[]; mean_seconds?: number })[];
  gaps?: Range[];
}

interface Cell {
  row: Data["rows"][number];
  steps: Range;
  rank: number;
  step: number;
  value: number | null;
}

const busy = "(busy)";

export function Heatmap(props: PictureProps) {
  const { run, view, plain } = props;
  const { measure, relative, steps, ranks } = view;
  return (
    <Drawn<Data>
      name="heatmap"
      props={props}
      parameters={{ measure, relative, steps, ranks }}
      frame={(picture, { data }) => (
        <Figure
          title={`${measure && measure !== busy ? `Time in ${measure}` : "Busy time"} by rank and step`}
          caption={withUse(
            `${data?.relative === false ? "Each rank's own time" : "Each rank against the median of its peers"}${measure && measure !== busy ? "." : ", waits left out."}`,
            "Click to open a step, or drag to zoom.",
          )}
          controls={
            !plain && (
              <>
                {(steps || ranks) && <Move to={{ steps: undefined, ranks: undefined }}>Zoom out</Move>}
                <Select
                  label="Show"
                  name="measure"
                  value={measure}
                  options={[["", "busy time"], ...(run.phases ?? []).map((p): [string, string] => [p.name, p.name])]}
                />
                <Select
                  label="Scale"
                  name="relative"
                  value={relative ?? String(data?.relative ?? true)}
                  options={[
                    ["true", "against peers"],
                    ["false", "absolute"],
                  ]}
                />
              </>
            )
          }
        >
          {picture}
        </Figure>
      )}
    >
      {(data) => <Cells data={data} {...props} />}
    </Drawn>
  );
}

/** Returns the values that get the faintest and the strongest colour. */
function limitsOf(data: Data, step: number): Range {
  const values = data.rows.flatMap((row) => row.seconds.filter((v) => v !== null).map(Math.abs)).sort((a, b) => a - b);
  if (!data.relative) return [Math.min(values[0] ?? 0, 0.8 * (values.at(-1) ?? 0)), values.at(-1) || 1];
  // Noise stays pale, and one long stall does not wash out a lasting lead.
  const lasting = Math.max(...data.rows.map((row) => Math.abs(row.mean_seconds ?? 0)));
  const blamed = data.rows.some((row) => row.marked) && lasting > 0.02 * step;
  const high = values[Math.floor(0.995 * (values.length - 1))] ?? 0;
  return [0, (blamed ? Math.max(high, 1.25 * lasting) : Math.max(high, 0.15 * step)) || 1];
}

function mixer(pen: Pen, from: string, to: string): (share: number) => string {
  const channels = (ink: string) => [1, 3, 5].map((at) => Number.parseInt(pen.colour(ink).slice(at, at + 2), 16));
  const [a, b] = [channels(from), channels(to)];
  const levels = Array.from({ length: 65 }, (_, i) => `rgb(${a.map((v, c) => Math.round(v + (((b[c] ?? 0) - v) * i) / 64))})`);
  return (share) => levels[Math.round(64 * Math.max(0, Math.min(share, 1)))] ?? to;
}

const top = 22;

/** Returns the first and last index of each run of nulls. */
function runsOfNulls(values: Values): Range[] {
  const runs: Range[] = [];
  values.forEach((value, i) => {
    const last = runs.at(-1);
    if (value !== null) return;
    if (last?.[1] === i - 1) last[1] = i;
    else runs.push([i, i]);
  });
  return runs;
}

/** Writes each row's mean from left to right, with a bar if there is room. */
function paintMeans(pen: Pen, data: Data, [left, right]: Range, tall: number, high: number): void {
  const largest = Math.max(high, ...data.rows.map((row) => row.mean_seconds ?? 0));
  pen.text("mean", left, top - 14);
  data.rows.forEach(({ mean_seconds: mean, marked }, r) => {
    if (mean === undefined) return;
    const y = top + r * tall;
    if (right - left > 100)
      pen.box(left, y + tall * 0.2, Math.max((mean / largest) * 44, 1), tall * 0.6, marked ? "blame" : "other");
    if (tall >= 12 || (marked && !data.rows[r - 1]?.marked)) {
      pen.text(write(data, mean), right, y + tall / 2, "right", marked ? "blame" : "muted");
    }
  });
}

const write = (data: Data, value: number) => (data.relative ? signed(seconds(value)) : seconds(value));

function Cells({ data, ...props }: PictureProps & { data: Data }) {
  const { run, view, plain } = props;
  const { columns, rows } = data;
  const tall = rowHeight(rows.length, 22);
  const bottom = top + tall * rows.length;
  const [low, high] = limitsOf(data, run.training?.step_seconds?.p50 ?? 0);
  const blamed = findingOf(props)?.steps;
  const gaps = gapIndexes(
    columns.map(([first]) => first),
    data.gaps,
  );
  const edges = columnEdges(
    columns.map(([first], c) => (columns[c + 1]?.[0] ?? first + 1) - first),
    gaps,
  );
  const [first, last] = [columns[0]?.[0] ?? 0, columns.at(-1)?.[1] ?? 0];
  const columnOf = (step: number) =>
    Math.max(
      columns.findLastIndex(([from]) => from <= step),
      0,
    );

  const paint = (pen: Pen, width: number) => {
    const right = width - (width > 500 ? 116 : 68);
    const xOf = (column: number) => leftMargin + (edges[column] ?? 0) * (right - leftMargin);
    const wide = xOf(1) - xOf(0);
    const more = mixer(pen, "heat-none", data.relative ? "heat-more" : "heat-less");
    const less = mixer(pen, "heat-none", "heat-less");
    const rowSeam = tall > 8 ? 1 : 0;
    const seam = wide > 8 ? rowSeam : 0;
    const marks = rows.map((row, r) => {
      const y = top + r * tall;
      for (const [from, to] of runsOfNulls(row.seconds))
        pen.stripes(xOf(from), y, xOf(to + 1) - xOf(from), tall - rowSeam, "wait");
      return columns.map((steps, c) => {
        const value = row.seconds[c] ?? null;
        const [x, w] = [xOf(c), xOf(c + 1) - xOf(c)];
        if (value !== null)
          pen.box(x, y, w - seam, tall - rowSeam, (value < 0 ? less : more)((Math.abs(value) - low) / (high - low)));
        const datum = { row, steps, value, rank: row.cell_ranks?.[c] ?? row.rank, step: row.cell_steps?.[c] ?? steps[0] };
        return { x, y, w, h: tall, datum };
      });
    });
    pen.laneLabels(rows, top, tall);

    let free = leftMargin;
    for (const step of ticks(first, last, Math.min(Math.max((right - leftMargin) / 70, 3), last - first))) {
      const column = columnOf(step);
      const x = xOf(column) + wide / 2;
      if (x < free || gaps.includes(column)) continue;
      // A wide column is labelled with its own first step, which the round number need not be.
      pen.text(String(wide > 8 ? columns[column]?.[0] : step), x, bottom + 13, "center");
      free = x + 40;
    }
    pen.text("step", leftMargin - 12, bottom + 13, "right");
    if (blamed && blamed[0] <= last && blamed[1] >= first) {
      const [from, to] = [xOf(columnOf(blamed[0])), xOf(columnOf(blamed[1]) + 1)];
      pen.box(from, top - 5, to - from - seam, 2, "blame");
      pen.text(stepsName(blamed), Math.min(from, right - pen.measure(stepsName(blamed), true)), top - 14, "left", "blame");
    }
    const opened = Number(view.step);
    if (opened >= first && opened <= last) pen.frame(xOf(columnOf(opened)), top, wide - seam, bottom - top - seam, "text");
    paintMeans(pen, data, [right + 12, width], tall, high);
    return marks;
  };

  const shares = data.rows.some((row) => row.cell_ranks || row.cell_steps);
  return (
    <>
      <Plot<Cell>
        label="A heatmap of ranks and steps"
        height={bottom + axisHeight}
        source={JSON.stringify([data, view.step])}
        paint={paint}
        describe={({ row, steps, rank, step, value }) => {
          const who = `${rankName(rank)}${rank === row.rank && row.host ? ` on ${row.host}` : ""}`;
          if (value === null) return [`${who}, ${stepsName(steps)}`, "No data: it did not arrive, or was left out as warm-up."];
          return [
            `${who}, step ${step}`,
            `${write(data, value)}${data.relative ? " against its peers" : ""}`,
            shares && `The most extreme of ranks ${range(row.ranks)} in steps ${range(steps)}`,
          ];
        }}
        first={({ row, step }) => row.marked && step >= (blamed?.[0] ?? 0)}
        link={({ step, value }) => (value === null ? undefined : linkToStep(view, step))}
        zoom={
          linkTo("training", view)
            ? (cells) => {
                const steps = rangeOf(cells.flatMap((c) => c.steps));
                const ranks = rangeOf(cells.flatMap((c) => c.row.ranks));
                go(href("training", { ...view, steps, ranks, show: "heatmap" }));
              }
            : undefined
        }
      />
      <div class="legend">
        <span class="scale">
          {data.relative ? write(data, -high) : seconds(low)}
          <i class={data.relative ? "diverging" : "sequential"} />
          {write(data, high)}
        </span>
        {rows.some((row) => row.seconds.includes(null)) && <Legend items={[gapKey]} />}
        {shares && (
          <span>Where ranks or steps share a cell, it shows the most extreme{plain ? "." : "; drag to tell them apart."}</span>
        )}
      </div>
    </>
  );
}
