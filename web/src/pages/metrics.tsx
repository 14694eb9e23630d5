import { useData } from "../data";
import { count } from "../format";
import { Input, Pager } from "../parts/controls";
import { Figure } from "../parts/layout";
import { Lines } from "../parts/lines";
import { Empty, Loaded } from "../parts/states";
import type { View } from "../route";
import { seriesInk } from "../theme";
import type { Values } from "../types";

interface Metric {
  name: string;
  unit?: string;
  description?: string;
  shown: "value" | "rate" | "mean";
  series: number;
  not_finite?: number;
  times: number[];
  /** If the points name their steps, they are drawn by those. */
  steps?: number[];
  lines: { name: string; values: Values | null; whose?: string[] }[];
}

const pageSize = 12;

const shownNames = { value: "", rate: "growth a second", mean: "mean of each interval" };

export function Metrics({ view }: { view: View }) {
  const { run, text, offset } = view;
  const reply = useData<{ total: number; metrics: Metric[] }>("metrics", { run, text, offset, limit: pageSize, width: 600 });
  return (
    <>
      <div class="controls">
        <Input label="Filter" name="text" value={text} hint="part of a name" size={24} />
        <span class="aside">Times are UTC.</span>
      </div>
      <Loaded reply={reply}>
        {({ total, metrics }) => (
          <>
            {total === 0 && <Empty>{text ? "No metric has that in its name." : "This run sent no metrics."}</Empty>}
            <div class="figures halves">
              {metrics.map((metric) => (
                <Chart key={metric.name} metric={metric} />
              ))}
            </div>
            <Pager view={view} total={total} size={pageSize} />
          </>
        )}
      </Loaded>
    </>
  );
}

function Chart({ metric }: { metric: Metric }) {
  const { name, unit, description, shown, series, not_finite, times, steps, lines } = metric;
  // What all the lines' names share tells none of them apart.
  const shared = (word: string) =>
    lines.length > 1 && word.includes("=") && lines.every((line) => line.name.split(" ").includes(word));
  const nameOf = (line: Metric["lines"][number]) =>
    line.name
      .split(" ")
      .filter((word) => !shared(word))
      .join(" ");
  const facts = [
    description?.replace(/\.$/, ""),
    unit !== "1" && unit?.replace(/[{}]/g, ""),
    shownNames[shown],
    series > lines.length && `${series} series`,
  ];
  return (
    <Figure title={name} caption={facts.filter(Boolean).join(" · ")}>
      {not_finite && <p class="failed">{count(not_finite, "value")} could not be drawn: NaN or infinite.</p>}
      {times.length === 0 ? (
        <Empty>It has no value to draw yet.</Empty>
      ) : (
        <Lines
          label={name}
          x={steps ?? times}
          formatX={steps && ((step) => `step ${step}`)}
          counted={steps !== undefined}
          lines={lines.map((line, i) => ({ ...line, name: nameOf(line), values: line.values ?? [], ink: seriesInk(i) }))}
          floating
          sparse
          height={180}
        />
      )}
    </Figure>
  );
}
