import { count, seconds, stepName, stepsName, unknown, whole } from "../format";
import { Bar, DistTable, Figure, gapKey, Legend, Numbers, Table } from "../parts/layout";
import { Lines } from "../parts/lines";
import { axisHeight, clockSteps, leftMargin, type Pen, ticks } from "../parts/pen";
import { Plot } from "../parts/plot";
import { stageInks } from "../theme";
import type { Part, Range, StepRef, Values } from "../types";
import {
  columnEdges,
  coverage,
  Drawn,
  findingOf,
  findingsOf,
  gapIndexes,
  linkTo,
  type PictureProps,
  stepChoice,
  withUse,
} from "./picture";
import { blamedSteps } from "./training";

interface Steps {
  steps: StepRef[];
  seconds: Values;
  without_slowest_5_percent: Values;
  stages: Part[] | null;
  gaps?: Range[];
}

const gapsOf = ({ steps, gaps }: Steps) =>
  gapIndexes(
    steps.map((ref) => ref.step),
    gaps,
  );

/** The length of each step, which is also how one is picked, and beside it each stage's time. */
export function RolloutSteps(props: PictureProps) {
  const { run, view } = props;
  const inkOf = stageInks(run);
  const show = run.joined ? "rl-step" : "rollout-bars";
  const link = (ref: StepRef | undefined) => ref && linkTo("rollouts", { ...view, ...stepChoice(ref), offset: undefined, show });
  return (
    <Drawn<Steps>
      name="rollout-steps"
      props={props}
      frame={(picture) => (
        <Figure title="Steps" caption={withUse("A step waits for its last rollout.", "Click one to see its rollouts.")}>
          {picture}
        </Figure>
      )}
    >
      {(data) => {
        const blamed = findingOf(props)?.stage;
        const indexOf = (step: number) => data.steps.findLastIndex((ref) => (ref.step ?? 0) <= step);
        return (
          <div class="halves">
            <div>
              <h4>Length of each step</h4>
              <StepColumns data={data} link={link} {...props} />
            </div>
            <div>
              <h4>Mean time of a rollout in each stage</h4>
              <Lines
                label="The mean time of a rollout in each stage"
                x={data.steps.map((_, i) => i)}
                lines={(data.stages ?? [])
                  .filter(({ name }) => inkOf(name) !== "other" || name === blamed)
                  .map(({ name, seconds }) => ({ name, ink: inkOf(name), values: seconds }))}
                formatX={(i) => (data.steps[i] ? stepName(data.steps[i]) : "")}
                formatY={seconds}
                counted
                gaps={gapsOf(data)}
                height={columnsHeight}
                shades={blamedSteps(props).map((s) => ({ ...s, range: [indexOf(s.range[0]), indexOf(s.range[1])] }))}
                link={(i) => link(data.steps[i])}
              />
            </div>
          </div>
        );
      }}
    </Drawn>
  );
}

const columnsHeight = 170;

function StepColumns({
  data,
  view,
  link,
}: PictureProps & { data: Steps; link: (ref: StepRef | undefined) => string | undefined }) {
  const top = 10;
  const bottom = columnsHeight - axisHeight;
  const longest = Math.max(...data.seconds.map((s) => s ?? 0)) || 1;
  const gaps = gapsOf(data);
  const gapAt = (i: number) => data.gaps?.[gaps.indexOf(i)];
  // A column stands for the steps up to the next one's.
  const lengths = data.steps.map(({ step = 0 }, i) => Math.max((data.steps[i + 1]?.step ?? step) - step, 1));
  const edges = columnEdges(lengths, gaps);
  const isChosen = (ref: StepRef) => {
    const { step, round } = stepChoice(ref);
    return step?.toString() === view.step && round?.toString() === view.round;
  };

  const paint = (pen: Pen, width: number) => {
    const xOf = (i: number) => leftMargin + (edges[i] ?? 0) * (width - leftMargin);
    const yOf = (s: number | null | undefined) => bottom - ((s ?? 0) / longest) * (bottom - top);
    for (const tick of ticks(0, longest, 4, clockSteps)) {
      pen.box(leftMargin, yOf(tick), width, 1, "grid");
      pen.text(seconds(tick), leftMargin - 12, yOf(tick), "right");
    }
    let free = 0;
    const marks = data.steps.map((ref, i) => {
      const room = xOf(i + 1) - xOf(i);
      if (gapAt(i)) {
        pen.stripes(xOf(i), top, room, bottom - top, "wait");
        return { x: xOf(i), y: top, w: room, h: bottom - top, datum: i };
      }
      const w = Math.min(room * 0.8, 56);
      const x = xOf(i) + (room - w) / 2;
      const [y, tailBottom] = [yOf(data.seconds[i]), yOf(data.without_slowest_5_percent[i])];
      pen.box(x, y, w, tailBottom - y, "series-5");
      pen.box(x, tailBottom, w, bottom - tailBottom, "series-1");
      if (isChosen(ref)) pen.frame(x - 2, y - 2, w + 4, bottom - y + 3, "text");
      if (x >= free) {
        const label = stepName(ref).replace("step ", "");
        pen.tickLabel(label, x + w / 2, bottom + 14, width);
        free = x + Math.max(pen.measure(label) + 30, 50);
      }
      return { x, y: top, w, h: bottom - top, datum: i };
    });
    return [marks];
  };
  const describe = (i: number) => {
    const gap = gapAt(i);
    if (gap) return [`No rollout of ${stepsName(gap)} arrived.`];
    return [
      `${stepName(data.steps[i] ?? {})}: ${seconds(data.seconds[i])}`,
      `95% had ended after ${seconds(data.without_slowest_5_percent[i])}`,
    ];
  };
  return (
    <>
      <Plot<number>
        label="The length of each step"
        height={columnsHeight}
        source={JSON.stringify([data, view.step, view.round])}
        paint={paint}
        describe={describe}
        link={(i) => (gapAt(i) ? undefined : link(data.steps[i]))}
      />
      <Legend
        items={[["until 95% had ended", "series-1"], ["waiting for the last 5%", "series-5"], ...(data.gaps ? [gapKey] : [])]}
      />
    </>
  );
}

export function Stages(props: PictureProps) {
  const { stages, stage_order } = props.run.rollouts ?? {};
  const inkOf = stageInks(props.run);
  const blamed = findingsOf(props).map((f) => f.stage);
  const rows = (stage_order ?? []).flatMap((name) => {
    const dist = stages?.[name];
    return dist ? [{ name, dist, ink: inkOf(name), marked: blamed.includes(name) }] : [];
  });
  if (rows.length === 0) return null;
  return (
    <Figure title="Stages" caption={`Over ${coverage(props.run)}, with the time nested in them.`}>
      <DistTable of="Stage" rows={rows.slice(0, 100)} />
    </Figure>
  );
}

export function Workers(props: PictureProps) {
  const { workers = [], workers_cut } = props.run.rollouts ?? {};
  if (workers.length === 0) return null;
  const blamed = findingsOf(props).map((f) => f.worker);
  const slowest = Math.max(...workers.map((w) => w.seconds_per_token));
  return (
    <Figure
      title="Workers"
      caption={`Compared per token, since a long answer is not a slow worker.${workers_cut ? ` ${count(workers_cut, "quicker worker")} not shown.` : ""}`}
    >
      <Table headings={["Worker", "Median time per token", " ", "Against peers ", "Calls ", "Load "]}>
        {workers.map((w) => (
          <tr key={w.name} class={blamed.includes(w.name) ? "marked" : undefined}>
            <td class="name">
              <a href={linkTo("rollouts", { ...props.view, worker: w.name, offset: undefined })}>{w.name}</a>{" "}
              {w.place && <span class="tag">{w.place}</span>}
            </td>
            <td class="stretch">
              <Bar
                pieces={[["per token", w.seconds_per_token, blamed.includes(w.name) ? "blame" : "series-1"]]}
                whole={slowest}
              />
            </td>
            <Numbers
              of={[seconds(w.seconds_per_token), w.ratio ? `${w.ratio.toFixed(2)}×` : unknown, whole(w.calls), w.load.toFixed(1)]}
            />
          </tr>
        ))}
      </Table>
    </Figure>
  );
}

export function RolloutErrors({ run }: PictureProps) {
  const errors = run.rollouts?.errors ?? [];
  if (errors.length === 0) return null;
  return (
    <Figure title="Top errors">
      <Table headings={["Example", "Stage", "Attempts ", "Of which failed "]}>
        {errors.map((e, i) => (
          <tr key={i}>
            <td class="text">{e.example}</td>
            <td>{e.stage}</td>
            <Numbers of={[whole(e.count), whole(e.failed)]} />
          </tr>
        ))}
      </Table>
    </Figure>
  );
}
