import { count, range, seconds, whole } from "../format";
import { DistTable, Figure } from "../parts/layout";
import { type Line, Lines, type Shade } from "../parts/lines";
import { Empty } from "../parts/states";
import { go, href } from "../route";
import { type Ink, phaseInks } from "../theme";
import type { Part, Range, Values } from "../types";
import { partInk } from "./budget";
import { Drawn, findingOf, findingsOf, gapIndexes, linkTo, linkToStep, type PictureProps, rangeOf, withUse } from "./picture";

export function blamedSteps(props: PictureProps): Shade[] {
  const steps = findingOf(props)?.steps;
  return steps ? [{ range: steps, ink: "blame", name: `the finding's steps, ${range(steps)}` }] : [];
}

export function StepTimes(props: PictureProps) {
  const { run, view } = props;
  const inkOf = phaseInks(run);
  const other = run.sampled ? "your code, and the rest" : "other";
  // Phases that share an ink are one area.
  const areas = (parts: Part[]) => {
    const byInk = new Map<Ink, Line>();
    for (const { name, seconds } of parts) {
      const ink = inkOf(name);
      const values = seconds.map((v, i) => (v === null ? null : v + (byInk.get(ink)?.values[i] ?? 0)));
      byInk.set(ink, {
        name: ink === "wait" ? "waiting for other ranks" : ink === "other" ? other : name,
        ink,
        values,
        shape: "stacked",
      });
    }
    const last = (line: Line) => ["other", "wait"].indexOf(line.ink);
    return [...byInk.values()].sort((a, b) => last(a) - last(b));
  };
  return (
    <Drawn<{ steps: number[]; seconds: Values; parts: Part[]; gaps?: Range[] }>
      name="steps"
      props={props}
      parameters={{ steps: view.steps }}
      frame={(picture) => (
        <Figure
          title="Step time and its phases"
          caption={withUse("Phases are self time, as the mean of the ranks.", "Click to open a step.")}
        >
          {picture}
        </Figure>
      )}
    >
      {(data) => (
        <Lines
          label="Step time and its phases"
          x={data.steps}
          lines={[{ name: "step", ink: "text", values: data.seconds }, ...areas(data.parts)]}
          formatX={(step) => `step ${step}`}
          formatY={seconds}
          counted
          gaps={gapIndexes(data.steps, data.gaps)}
          shades={blamedSteps(props)}
          link={(i) => linkToStep(view, data.steps[i])}
          zoom={
            linkTo("training", view)
              ? (steps) => go(href("training", { ...view, steps: rangeOf(steps), show: "steps" }))
              : undefined
          }
        />
      )}
    </Drawn>
  );
}

const stopInks: Record<string, Ink> = {
  "start-up": partInk("startup"),
  checkpoint: partInk("checkpoint"),
  evaluation: partInk("evaluation"),
  restart: partInk("repeated"),
};

export function Progress(props: PictureProps) {
  return (
    <Drawn<{ seconds: number[]; steps: Values; stops: { kind: string; from_seconds: number; to_seconds: number }[] }>
      name="progress"
      props={props}
      frame={(picture) => (
        <Figure
          title="Progress"
          caption="The last finished step by the clock. It is flat during a stop, and falls back where steps were done again."
        >
          {picture}
        </Figure>
      )}
    >
      {(data) => (
        <Lines
          label="The last finished step over time"
          x={data.seconds}
          lines={[{ name: "step", ink: "series-1", values: data.steps }]}
          formatX={seconds}
          formatY={(step) => (Number.isInteger(step) ? `step ${step}` : "")}
          floating
          height={190}
          shades={data.stops.map(({ kind, from_seconds, to_seconds }) => ({
            range: [from_seconds, to_seconds],
            name: kind,
            ink: stopInks[kind] ?? "other",
          }))}
          link={(i) => (data.steps[i] === null ? undefined : linkToStep(props.view, data.steps[i]))}
        />
      )}
    </Drawn>
  );
}

export function Phases(props: PictureProps) {
  const { step_seconds, phases = {}, waits = [] } = props.run.training ?? {};
  const inkOf = phaseInks(props.run);
  const blamed = findingsOf(props).map((f) => f.phase);
  const rows = Object.entries(phases)
    .sort(([, a], [, b]) => b.mean * b.count - a.mean * a.count)
    .map(([name, dist]) => ({
      name,
      dist,
      ink: inkOf(name),
      tag: waits.includes(name) ? "waits" : undefined,
      marked: blamed.includes(name),
    }));
  if (!step_seconds && rows.length === 0) return null;
  return (
    <Figure title="Phases" caption="The spans of each name, with the time nested in them.">
      <DistTable of="Span" rows={[...(step_seconds ? [{ name: "step", dist: step_seconds, ink: "text" }] : []), ...rows]} />
    </Figure>
  );
}

interface Place {
  who: string;
  count: number;
  marked?: boolean;
  open?: string[];
  after?: string;
  done?: number;
  stack?: string;
}

export function Stacks(props: PictureProps) {
  return (
    <Drawn<{ places: Place[]; cut?: number }>
      name="stacks"
      props={props}
      frame={(picture) => (
        <Figure title="Stacks" caption="Ranks that stopped in the same place are shown once, the odd ones out first.">
          {picture}
        </Figure>
      )}
    >
      {({ places, cut }) => (
        <div class="places">
          {places.map((place, i) => (
            <div key={i} class={place.marked ? "place marked" : "place"}>
              <p>
                <b>{place.who}</b>
                {place.count > 8 && <span class="tag">{whole(place.count)}</span>}{" "}
                {place.open ? "in " : place.after ? "last finished " : "finished no span"}
                {(place.open || place.after) && <code>{place.open?.join(" › ") ?? place.after}</code>}
                {place.done && `, ${count(place.done, "span")} after its last step`}
              </p>
              {place.stack && <pre>{place.stack}</pre>}
            </div>
          ))}
          {cut && <Empty>The rest are in {count(cut, "other place")}.</Empty>}
          {!places.some((place) => place.stack) && (
            <p class="aside">
              This job sent no stacks. Start it with <code>steplens run -- COMMAND</code> to get each rank's.
            </p>
          )}
        </div>
      )}
    </Drawn>
  );
}
