import { percent, seconds, signed, unknown } from "../format";
import { Bar, Figure, Legend, Numbers, type Piece, Table } from "../parts/layout";
import { css, type Ink } from "../theme";
import type { Budget as Data, RL } from "../types";
import { linkTo, type PictureProps } from "./picture";

const inks: Record<string, Ink> = {
  forward: "series-1",
  backward: "series-2",
  optimizer: "series-3",
  data: "series-5",
  code: "series-4",
  compile: "series-6",
  gc: "series-6",
  checkpoint: "series-7",
  evaluation: "series-8",
  generation: "series-9",
  tools: "series-10",
  reward: "series-11",
  weight_sync: "series-12",
  communication: "wait",
  repeated: "blame-soft",
  stalled: "blame",
  unknown: "muted",
};

export const partInk = (part: string): Ink => inks[part] ?? "other";

export const partName = (part: string) => ({ code: "your code", startup: "start-up", weight_sync: "weight sync" })[part] ?? part;

/** Returns the parts that can be seen, the longest first. */
const partsOf = (budget: Data) =>
  Object.entries(budget.parts)
    .filter(([, s]) => s >= budget.seconds / 1000)
    .sort((a, b) => b[1] - a[1]);

const piecesOf = (budget: Data) => partsOf(budget).map(([part, s]): Piece => [partName(part), s, partInk(part)]);

/** Returns the job's own phases in a part, and the lines that take most of it. For unknown time they are spans, and the gaps. */
function within(budget: Data, part: string): [name: string, seconds: number][] {
  const all: [string, number][] =
    part === "unknown"
      ? [
          ["steps that did not arrive", budget.gap_seconds ?? 0],
          ...(budget.unknown_spans ?? []).map((s): [string, number] => [`in ${s.name}`, s.seconds]),
        ]
      : (budget.code ?? []).filter((line) => line.part === part).map((line) => [`${line.function} ${line.place}`, line.seconds]);
  const phases = (budget.phases ?? [])
    .filter((phase) => phase.part === part)
    .map((phase): [string, number] => [`in ${phase.name}`, phase.seconds]);
  return [...phases, ...all.filter(([, s]) => s >= budget.seconds / 100).slice(0, 3)];
}

/** Says how long each side of an RL loop was idle. */
function sides(rl: RL): string {
  const trainer = percent(rl.trainer_idle_seconds / rl.seconds);
  if (rl.colocated) return `The trainer generates for itself. Generation, tools and rewards took ${trainer} of its steps.`;
  const idle = rl.generators_idle_seconds;
  const generators = idle === undefined ? "" : `, and the generators had nothing to do in ${percent(idle / rl.seconds)}`;
  return `${rl.asynchronous ? "The loop is asynchronous. " : ""}The trainer waited for rollouts in ${trainer} of its steps' time${generators}.`;
}

export function Budget({ run, plain }: PictureProps) {
  const { budget } = run;
  if (!budget) return null;
  const goodput = run.training?.goodput;
  const idle = budget.idle_seconds ? ` It was also idle for ${seconds(budget.idle_seconds)}, between cells.` : "";
  const path = run.training
    ? "Each step counts as it was on the rank that the rest waited for."
    : "Each step follows the rollouts that it waited for.";
  const flame = plain && run.sampled && linkTo("training", { run: run.id });
  return (
    <Figure
      title={`Where ${seconds(budget.seconds)} went`}
      caption={`${goodput?.share ? `Goodput ${goodput.at_most ? "at most " : ""}${percent(goodput.share)}. ` : ""}${path}${run.rl ? ` ${sides(run.rl)}` : ""}${idle}`}
      controls={flame && <a href={flame}>Flame graph and more</a>}
    >
      <div class="budget">
        <Bar pieces={piecesOf(budget)} whole={budget.seconds} />
        <Table headings={["Part", "Time ", "Share ", "Mostly"]}>
          {partsOf(budget).map(([part, s]) => (
            <tr key={part}>
              <td class="name">
                <i class="swatch" style={{ background: css(partInk(part)) }} />
                {partName(part)}
              </td>
              <Numbers of={[seconds(s), percent(s / budget.seconds)]} />
              <td class="stretch">
                {within(budget, part).map(([name, length]) => (
                  <div key={name}>
                    <code>{name}</code> <span class="aside">{seconds(length)}</span>
                  </div>
                ))}
              </td>
            </tr>
          ))}
        </Table>
      </div>
    </Figure>
  );
}

/** Two runs' budgets, with the parts that changed most first. */
export function Budgets({ before, after }: { before: Data; after: Data }) {
  const whole = Math.max(before.seconds, after.seconds);
  const change = (part: string) => (after.parts[part] ?? 0) - (before.parts[part] ?? 0);
  const parts = [...new Set([...partsOf(before), ...partsOf(after)].map(([part]) => part))].sort(
    (a, b) => Math.abs(change(b)) - Math.abs(change(a)),
  );
  return (
    <Figure title="Where the time went" caption="Each run's whole wall time, however many steps it had.">
      <div class="budget">
        {[before, after].map((budget, i) => (
          <div key={i} class="breakdown">
            <span>{i ? "after" : "before"}</span>
            <Bar pieces={piecesOf(budget)} whole={whole} />
            <b>{seconds(budget.seconds)}</b>
          </div>
        ))}
        <Legend items={parts.map((part) => [partName(part), partInk(part)])} />
        <Table headings={["Part", "Before ", "After ", "Change "]}>
          {parts.map((part) => (
            <tr key={part}>
              <td class="name">{partName(part)}</td>
              <Numbers
                of={[
                  seconds(before.parts[part]),
                  seconds(after.parts[part]),
                  change(part) ? signed(seconds(change(part))) : unknown,
                ]}
              />
            </tr>
          ))}
        </Table>
      </div>
    </Figure>
  );
}
