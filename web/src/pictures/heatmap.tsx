import { range, rankName, seconds, signed } from "../format";
import { Move, Select } from "../parts/controls";
import { Figure } from "../parts/layout";
import { axisHeight, leftMargin, type Pen, ticks } from "../parts/pen";
import { Plot } from "../parts/plot";
import { go, href } from "../route";
import type { Lane, Range, Values } from "../types";
import { Drawn, findingOf, linkTo, type PictureProps, rangeOf, rowHeight, withUse } from "./picture";

interface Data {
  measure: string;
  relative: boolean;
  columns: Range[];
  rows: (Lane & { seconds: Values; cell_ranks?: number[]; cell_steps?: number[]; mean_seconds: number })[];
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
      frame={(picture, data) => (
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
  const lasting = Math.max(...data.rows.map((row) => Math.abs(row.mean_seconds)));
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

const [top, meanWidth] = [22, 116];

function Cells({ data, ...props }: PictureProps & { data: Data }) {
  const { run, view, plain } = props;
  const tall = rowHeight(data.rows.length, 22);
  const bottom = top + tall * data.rows.length;
  const [low, high] = limitsOf(data, run.training?.step_seconds?.p50 ?? 0);
  const write = (value: number) => (data.relative ? signed(seconds(value)) : seconds(value));
  const blamed = findingOf(props)?.steps;

  const paint = (pen: Pen, width: number) => {
    const across = width - leftMargin - meanWidth;
    const wide = across / data.columns.length;
    const [more, less] = [
      mixer(pen, "heat-none", data.relative ? "heat-more" : "heat-less"),
      mixer(pen, "heat-none", "heat-less"),
    ];
    const gap = wide > 8 && tall > 8 ? 1 : 0;
    const marks = data.rows.map((row, r) =>
      data.columns.map((steps, c) => {
        const [value = null, x, y] = [row.seconds[c], leftMargin + c * wide, top + r * tall];
        if (value !== null)
          pen.box(x, y, wide - gap, tall - (tall > 8 ? 1 : 0), (value < 0 ? less : more)((Math.abs(value) - low) / (high - low)));
        const datum = { row, steps, value, rank: row.cell_ranks?.[c] ?? row.rank, step: row.cell_steps?.[c] ?? steps[0] };
        return { x, y, w: wide, h: tall, datum };
      }),
    );
    pen.laneLabels(data.rows, top, tall);

    const columnOf = (step: number) =>
      Math.max(
        data.columns.findLastIndex(([first]) => first <= step),
        0,
      );
    const [first, last] = [data.columns[0]?.[0] ?? 0, data.columns.at(-1)?.[1] ?? 0];
    let free = leftMargin;
    for (const step of ticks(first, last, Math.min(across / 70, last - first))) {
      const x = leftMargin + (columnOf(step) + 0.5) * wide;
      if (x < free) continue;
      pen.text(
        String(data.columns.length < last - first + 1 && wide > 8 ? data.columns[columnOf(step)]?.[0] : step),
        x,
        bottom + 13,
        "center",
      );
      free = x + 40;
    }
    pen.text("step", leftMargin - 12, bottom + 13, "right");
    if (blamed && blamed[0] <= last && blamed[1] >= first) {
      const [from, to] = [leftMargin + columnOf(blamed[0]) * wide, leftMargin + (columnOf(blamed[1]) + 1) * wide];
      pen.box(from, top - 5, to - from - gap, 2, "blame");
      pen.text(
        `${blamed[0] === blamed[1] ? "step" : "steps"} ${range(blamed)}`,
        Math.min(from, leftMargin + across - 90),
        top - 14,
        "left",
        "blame",
      );
    }
    const opened = Number(view.step);
    if (opened >= first && opened <= last)
      pen.frame(leftMargin + columnOf(opened) * wide, top, wide - gap, bottom - top - gap, "text");

    const [left, largest] = [width - meanWidth + 12, Math.max(high, ...data.rows.map((row) => row.mean_seconds))];
    pen.text("mean", left, top - 14);
    data.rows.forEach((row, r) => {
      const [y, length] = [top + r * tall, (Math.max(row.mean_seconds, 0) / largest) * 44];
      pen.box(left, y + tall * 0.2, Math.max(length, 1), tall * 0.6, row.marked ? "blame" : "other");
      if (tall >= 12 || (row.marked && !data.rows[r - 1]?.marked)) {
        pen.text(write(row.mean_seconds), width, y + tall / 2, "right", row.marked ? "blame" : "muted");
      }
    });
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
        describe={({ row, steps, rank, step, value }) => [
          `${rankName(rank)}${rank === row.rank && row.host ? ` on ${row.host}` : ""}, step ${step}`,
          value === null ? "It did not report this step." : `${write(value)}${data.relative ? " against its peers" : ""}`,
          shares && `The most extreme of ranks ${range(row.ranks)} in steps ${range(steps)}`,
        ]}
        first={({ row, step }) => row.marked && step >= (blamed?.[0] ?? 0)}
        link={({ step }) => linkTo("training", { ...view, step })}
        zoom={
          linkTo("training", view)
            ? (cells) => {
                const [steps, ranks] = [rangeOf(cells.flatMap((c) => c.steps)), rangeOf(cells.flatMap((c) => c.row.ranks))];
                go(href("training", { ...view, steps, ranks }));
              }
            : undefined
        }
      />
      <div class="legend">
        <span class="scale">
          {data.relative ? write(-high) : seconds(low)}
          <i class={data.relative ? "diverging" : "sequential"} />
          {write(high)}
        </span>
        {shares && (
          <span>Where ranks or steps share a cell, it shows the most extreme{plain ? "." : "; drag to tell them apart."}</span>
        )}
      </div>
    </>
  );
}
