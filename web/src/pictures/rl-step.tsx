import { count, seconds } from "../format";
import { Stepper } from "../parts/controls";
import { Figure, type Key, Legend } from "../parts/layout";
import { axisHeight, type Pen } from "../parts/pen";
import { type Mark, Plot } from "../parts/plot";
import type { Ink } from "../theme";
import type { StepRef } from "../types";
import { partInk, partName } from "./budget";
import { Drawn, linkTo, type PictureProps, rowHeight, stepChoice } from "./picture";

interface Row {
  name: string;
  marked?: boolean;
  at?: string;
  pieces: { from: number; seconds: number; name: string; part?: string }[];
}

interface Replica {
  name: string;
  marked?: boolean;
  running: number[];
  waiting: number[];
}

interface Data extends StepRef {
  previous?: StepRef;
  next?: StepRef;
  seconds: number;
  trainer: Row[];
  rollouts: Row[];
  rollout_count: number;
  replicas: Replica[];
}

export function RLStep(props: PictureProps) {
  const { run, view, plain } = props;
  if (!run.joined) return null;
  return (
    <Drawn<Data>
      name="rl-step"
      props={props}
      parameters={{ step: view.step === "end" ? undefined : view.step, round: view.round }}
      pin={stepChoice}
      frame={(picture, { data, loading }) => (
        <Figure
          title={`The whole of ${data?.step === undefined ? "one step" : `step ${data.step}`}`}
          caption="All lanes are on one clock. The rollouts are in the order in which they ended."
          controls={!plain && <Stepper noun="whole step" reply={{ data, loading }} choose={stepChoice} />}
        >
          {picture}
        </Figure>
      )}
    >
      {(data) => <Lanes data={data} run={run.id} />}
    </Drawn>
  );
}

/** What a mark says, and the rollout that it opens. */
interface Datum {
  lines: (string | false)[];
  rollout?: Row;
}

const heading = 20;
const rankHeight = 24;
const replicaHeight = 44;

const inkOf = (part: string | undefined): Ink => (part ? partInk(part) : "wait");

function Lanes({ data, run }: { data: Data; run: string }) {
  const rolloutHeight = rowHeight(data.rollouts.length, 14, 240);
  const shown = data.rollouts.length < data.rollout_count ? `, of which ${data.rollouts.length} are drawn` : "";
  const groups = [
    { title: "Trainer", rows: data.trainer, tall: rankHeight },
    { title: `${count(data.rollout_count, "rollout")}${shown}`, rows: data.rollouts, tall: rolloutHeight },
  ].filter((group) => group.rows.length > 0);
  const bottom = groups.reduce((y, g) => y + heading + g.tall * g.rows.length, (heading + replicaHeight) * data.replicas.length);
  const busiest = Math.max(1, ...data.replicas.flatMap((r) => r.running.map((n, i) => n + (r.waiting[i] ?? 0))));

  const paint = (pen: Pen, width: number) => {
    const labelsOf = (rows: Row[]) => rows.map((row) => ({ text: row.name, marked: row.marked }));
    const margin = pen.marginFor([...labelsOf(data.rollouts), { text: count(busiest, "request") }], width);
    const room = width - margin;
    const xOf = (at: number) => margin + (Math.min(Math.max(at, 0), data.seconds) / data.seconds) * room;
    pen.secondsAxis(margin, room, 0, bottom, data.seconds);
    const marks: Mark<Datum>[][] = [];
    let y = 0;
    for (const { title, rows, tall } of groups) {
      pen.text(title, margin + 4, y + heading / 2 + 2, "left", "text");
      y += heading;
      pen.rowLabels(labelsOf(rows), y, tall, { margin, lastFirst: true });
      for (const row of rows) {
        const h = tall - (tall > 6 ? 2 : 1);
        const drawn = row.pieces.map((piece) => {
          const x = xOf(piece.from);
          const w = xOf(piece.from + piece.seconds) - x;
          if (w > 0) pen.box(x, y, w, h, inkOf(piece.part));
          const lines = [piece.name, `${seconds(piece.seconds)} of ${row.at ? `rollout ${row.name}` : row.name}`];
          return { x, y, w, h, datum: { lines, rollout: row.at ? row : undefined } };
        });
        // The pointer takes the first mark that it is in, and the first piece lies under the rest.
        marks.push([...drawn.slice(1), ...drawn.slice(0, 1)].filter((mark) => mark.w > 0));
        y += tall;
      }
    }
    for (const replica of data.replicas) {
      pen.text(`Replica ${replica.name}`, margin + 4, y + heading / 2 + 2, "left", replica.marked ? "blame" : "text");
      y += heading;
      pen.text(count(busiest, "request"), margin - 6, y + 5, "right");
      const w = room / replica.running.length;
      const unit = (replicaHeight - 2) / busiest;
      marks.push(
        replica.running.map((running, i) => {
          const [x, floor] = [margin + i * w, y + replicaHeight];
          const waiting = replica.waiting[i] ?? 0;
          if (running) pen.box(x, floor - running * unit, w, running * unit, partInk("generation"));
          if (waiting) pen.box(x, floor - (running + waiting) * unit, w, waiting * unit, "blame-soft");
          const lines = [`Replica ${replica.name}`, `${running} generating`, waiting > 0 && `${waiting} without a token yet`];
          return { x, y, w, h: replicaHeight, datum: { lines } };
        }),
      );
      y += replicaHeight;
    }
    return marks;
  };

  const parts = new Set([...data.trainer, ...data.rollouts].flatMap((row) => row.pieces.flatMap((piece) => piece.part ?? [])));
  const legend = [...parts].map((part): Key => [partName(part), partInk(part)]);
  legend.push(["waiting, or in no span", "wait"]);
  if (data.replicas.some((r) => r.waiting.some(Boolean))) legend.push(["requests without a token yet", "blame-soft"]);
  return (
    <>
      <Plot<Datum>
        label="The trainer, the rollouts and the replicas in one step"
        height={bottom + axisHeight}
        source={data}
        paint={paint}
        describe={({ lines }) => lines}
        link={({ rollout }) => rollout && linkTo("trace", { run, id: rollout.name, at: rollout.at })}
      />
      <Legend items={legend} />
    </>
  );
}
