import { useData } from "../data";
import { kindName, latencyNames, percent, seconds, signed, unknown } from "../format";
import { Move, Select } from "../parts/controls";
import { Headlines } from "../parts/headlines";
import { Bar, Figure, Legend, Numbers, Table } from "../parts/layout";
import { Lines } from "../parts/lines";
import { Empty, Loaded, Notes, Prose } from "../parts/states";
import { NoFindings } from "../parts/verdict";
import { Budgets } from "../pictures/budget";
import { href, type View } from "../route";
import type { Latency, Overview, RunList, Values } from "../types";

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
  waits?: boolean;
  behind?: { ranks: number[]; phase: string; before_seconds: number; after_seconds: number };
}

interface Comparison {
  before: Overview;
  after: Overview;
  measures: Measure[];
  differences?: { name: string; before: string; after: string }[];
  hints?: string[];
  courses: { job: string; name: string; before: Values; after: Values }[];
}

const verdicts: Record<string, string> = {
  same: "",
  only_before: "only before",
  only_after: "only after",
  too_few: "too few values",
};

const courseNames: Record<string, string> = { step: "Time of a step", "wall per step": "Wall time per step" };

function behind({ name, behind: b }: Measure): string[] {
  if (!b) return [];
  const ranks = `${b.ranks.length > 1 ? "ranks" : "rank"} ${b.ranks.slice(0, 8).join(", ")}${b.ranks.length > 8 ? " and more" : ""}`;
  return [
    `The wait in ${name} is for ${b.phase} on ${ranks}, which went from ${seconds(b.before_seconds)} to ${seconds(b.after_seconds)}.`,
  ];
}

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

function Sides({ before, after, measures, differences, hints, courses }: Comparison) {
  const longest = Math.max(...measures.flatMap((m) => [m.before_seconds ?? 0, m.after_seconds ?? 0]));
  return (
    <>
      <div class="halves">
        <Side label="Before" run={before} />
        <Side label="After" run={after} />
      </div>
      <Notes label="Differs" notes={differences?.map((d) => `${d.name}: ${d.before} before, and ${d.after} after.`)} />
      <Notes label="Behind" notes={measures.flatMap(behind)} />
      <Notes label="Hint" notes={hints} />
      <div class="figures">
        {before.budget && after.budget && <Budgets before={before.budget} after={after.budget} />}
        {measures.length > 0 && (
          <Figure title="What changed" caption="Noise is the greatest change that would count as none.">
            <Table headings={["Measure", "", "Before ", "After ", "Change ", "Noise ", ""]}>
              {measures.map((m) => (
                <tr key={m.job + m.name} class={m.verdict === "worse" ? "marked" : undefined}>
                  <td class={m.headline ? "name" : "name within"}>
                    {m.headline ? <b>{`${m.job} ${m.name}`}</b> : m.name} {m.waits && <span class="tag">waits</span>}
                  </td>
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
          const title = `${latencyNames[course.name as Latency] ?? courseNames[course.name] ?? `Time ${course.name}`} in ${course.job}`;
          return (
            <Figure key={title} title={title} caption="What was measured of each run, from its start to its end.">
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
      <Headlines run={run} />
      {run.findings.length === 0 && (
        <p>
          <NoFindings verdict={run} />
        </p>
      )}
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
