import { useData } from "../data";
import { kindName, latencyNames, percent, seconds, signed, unknown } from "../format";
import { Move, Select } from "../parts/controls";
import { Bar, Figure, Legend, Numbers, Table } from "../parts/layout";
import { Lines } from "../parts/lines";
import { Empty, Loaded, Notes, Prose } from "../parts/states";
import { href, type View } from "../route";
import type { Latency, Overview, RunList, Values } from "../types";
import { headlines } from "./run";

interface Measure {
  job: string;
  name: string;
  headline?: boolean;
  verdict: string;
  before_seconds?: number;
  after_seconds?: number;
  change?: number;
  noise?: number;
  in_part?: boolean;
}

interface Comparison {
  before: Overview;
  after: Overview;
  measures: Measure[];
  hints?: string[];
  courses: { job: string; name: string; before: Values; after: Values }[];
}

const verdicts: Record<string, string> = {
  same: "",
  only_before: "only before",
  only_after: "only after",
  too_few: "too few values",
};

export function Compare({ view: { before, after } }: { view: View }) {
  const stored = useData<RunList>("runs", { limit: 500 }).data?.runs.map((run) => run.id) ?? [];
  const reply = useData<Comparison>("compare", before && after ? { before, after } : undefined);
  const ids = [...new Set([...stored, before ?? "", after ?? ""])].filter(Boolean);
  const options: [string, string][] = [["", "choose a run"], ...ids.map((id): [string, string] => [id, id])];
  return (
    <>
      <div class="title">
        <div>
          <h1>Compare two runs</h1>
          <p>What got slower or faster, beyond noise</p>
        </div>
        <div class="controls">
          <Select label="Before" name="before" value={before} options={options} />
          <Select label="After" name="after" value={after} options={options} />
          <Move to={(before ?? after) ? { before: after, after: before } : undefined}>Swap</Move>
        </div>
      </div>
      {before && after ? (
        <Loaded reply={reply} doing="Analysing both runs">
          {(comparison) => <Sides {...comparison} />}
        </Loaded>
      ) : (
        <Empty>Choose the run before, and the run after.</Empty>
      )}
    </>
  );
}

function Sides({ before, after, measures, hints, courses }: Comparison) {
  const longest = Math.max(...measures.flatMap((m) => [m.before_seconds ?? 0, m.after_seconds ?? 0]));
  return (
    <>
      <div class="halves">
        <Side label="Before" run={before} />
        <Side label="After" run={after} />
      </div>
      <Notes label="Hint" notes={hints} />
      <div class="figures">
        {measures.length > 0 && (
          <Figure title="What changed" caption="Noise is the greatest change that would count as none.">
            <Table headings={["Measure", "", "Before ", "After ", "Change ", "Noise ", ""]}>
              {measures.map((m) => (
                <tr key={m.job + m.name} class={m.verdict === "worse" ? "marked" : undefined}>
                  <td class={m.headline ? "name" : "name within"}>{m.headline ? <b>{`${m.job} ${m.name}`}</b> : m.name}</td>
                  <td class="stretch pair">
                    <Bar pieces={[["before", m.before_seconds ?? 0, "other"]]} whole={longest} />
                    <Bar pieces={[["after", m.after_seconds ?? 0, "series-1"]]} whole={longest} />
                  </td>
                  <Numbers
                    of={[
                      seconds(m.before_seconds),
                      seconds(m.after_seconds),
                      m.change === undefined ? unknown : signed(percent(m.change)),
                      m.noise === undefined ? unknown : `±${percent(m.noise)}`,
                    ]}
                  />
                  <td>{`${verdicts[m.verdict] ?? m.verdict}${m.in_part ? " in part" : ""}`}</td>
                </tr>
              ))}
            </Table>
            <Legend
              items={[
                ["before", "other"],
                ["after", "series-1"],
              ]}
            />
          </Figure>
        )}
        {courses.map((course) => {
          const title = `${latencyNames[course.name as Latency] ?? `Time ${course.name === "step" ? "of a step" : course.name}`} in ${course.job}`;
          return (
            <Figure key={title} title={title} caption="Each run from its start to its end.">
              <Lines
                label={title}
                x={course.before.map((_, i) => i / (course.before.length - 1))}
                lines={[
                  { name: "before", ink: "muted", values: course.before, shape: "dashed" },
                  { name: "after", ink: "series-1", values: course.after },
                ]}
                formatX={percent}
                formatY={seconds}
                height={180}
              />
            </Figure>
          );
        })}
      </div>
    </>
  );
}

function Side({ label, run }: { label: string; run: Overview }) {
  return (
    <section class="card side" aria-label={label}>
      <h3>
        <span class="aside">{label}</span> <a href={href("findings", { run: run.id })}>{run.id}</a>
      </h3>
      <dl class="headlines">
        {headlines(run).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {run.findings.length === 0 && <p class="aside">No findings.</p>}
      {run.findings.map((f) => (
        <p key={f.key}>
          <a class="kind" href={href("findings", { run: run.id, finding: f.key })}>
            {kindName(f.kind)}
          </a>{" "}
          <Prose text={f.summary} />
        </p>
      ))}
    </section>
  );
}
