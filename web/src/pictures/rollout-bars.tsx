import { count, figure, percent, seconds, stepName, whole } from "../format";
import { Input, Stepper } from "../parts/controls";
import { Figure, Legend, type Piece } from "../parts/layout";
import { Lines } from "../parts/lines";
import { axisHeight, type Pen } from "../parts/pen";
import { Plot } from "../parts/plot";
import { type Ink, stageInks } from "../theme";
import type { Rollout, StepRef } from "../types";
import { Drawn, linkTo, type PictureProps, rowHeight, stepChoice, withUse } from "./picture";

type Bar = Rollout & { from_seconds: number; to_seconds: number; shared: number; marked?: boolean; failed?: boolean };

interface Data extends StepRef {
  count: number;
  open?: boolean;
  status: Record<string, number>;
  seconds?: number;
  without_slowest_5_percent?: number;
  tail_seconds?: number;
  finishing_curve?: number[];
  previous?: StepRef;
  next?: StepRef;
  bars: Bar[];
}

/** A rollout's time in each stage, counting only its critical path. */
export const piecesOf = (rollout: Rollout, inkOf: (stage: string) => Ink) =>
  rollout.path
    .filter((visit) => visit.critical_seconds > 0)
    .map((visit): Piece => [visit.stage, visit.critical_seconds, inkOf(visit.stage)]);

export function RolloutBars(props: PictureProps) {
  const { view, plain } = props;
  return (
    <Drawn<Data>
      name="rollout-bars"
      props={props}
      parameters={{ step: view.step, round: view.round }}
      pin={stepChoice}
      frame={(picture, { data, loading }) => (
        <Figure
          title={`The rollouts of ${data ? stepName(data) : "one step"}${data?.open ? ", which has not ended" : ""}`}
          caption={withUse("In the order in which they ended, with each stage's time summed.", "Click one to open its trace.")}
          controls={
            !plain && (
              <Stepper noun="step" reply={{ data, loading }} choose={stepChoice}>
                <Input label="Step" name="step" value={view.step ?? data?.step} also={{ round: undefined }} />
              </Stepper>
            )
          }
        >
          {picture}
        </Figure>
      )}
    >
      {(data) => (
        <div class="wide-and-narrow">
          <Bars data={data} {...props} />
          <Curve data={data} />
        </div>
      )}
    </Drawn>
  );
}

function Bars({ data, run }: PictureProps & { data: Data }) {
  const inkOf = stageInks(run);
  const tall = rowHeight(data.bars.length, 18, 440);
  const top = 18;
  const gap = tall > 8 ? 2 : 1;
  const bottom = top + tall * data.bars.length;
  const running = data.bars.some((bar) => bar.seconds === undefined);
  const total = Math.max(...data.bars.map((bar) => bar.to_seconds), 1e-6) * (running ? 1.08 : 1.02);

  const paint = (pen: Pen, width: number) => {
    const rows = data.bars.map((bar) => ({ text: bar.id, marked: bar.marked }));
    const margin = pen.marginFor(rows, width);
    const scale = (width - margin) / total;
    pen.secondsAxis(margin, width - margin, top, bottom, total);
    pen.rowLabels(rows, top - gap / 2, tall, { margin, lastFirst: true });
    pen.text("rollout", margin - 12, 6, "right");
    const dim = data.bars.some((bar) => bar.marked);
    const marks = data.bars.map((bar, r) => {
      const [x, y, h] = [margin + bar.from_seconds * scale, top + r * tall, tall - gap];
      const end = margin + bar.to_seconds * scale;
      let at = x;
      if (bar.marked) pen.box(margin, y - gap, width - margin, h + 2 * gap, "blame", 0.3);
      pen.box(x, y, end - x, h, "wait");
      for (const [, length, ink] of piecesOf(bar, inkOf)) {
        const w = Math.min(length * scale, end - at);
        pen.box(at, y, w, h, ink, dim && !bar.marked ? 0.45 : 1);
        at += w;
      }
      if (bar.seconds === undefined) pen.stripes(end, y, width - end, h, bar.marked ? "blame" : "other");
      if (bar.failed) pen.text("✕", end + 3, y + h / 2 + 0.5, "left", "blame");
      return [{ x, y, w: (bar.seconds === undefined ? width : end) - x, h, datum: bar }];
    });
    if (data.without_slowest_5_percent) {
      const x = margin + data.without_slowest_5_percent * scale;
      pen.box(x, top - 4, 1, bottom - top + 4, "text");
      pen.text("95% had ended", x, 6, x > width - 50 ? "right" : "center", "text");
    }
    return marks;
  };

  const stages = new Set(
    data.bars.flatMap((bar) =>
      piecesOf(bar, inkOf)
        .filter(([, s]) => s > total / 300)
        .map(([name]) => name),
    ),
  );
  return (
    <div>
      <Plot<Bar>
        label="The rollouts of a step as bars"
        height={bottom + axisHeight}
        source={data}
        paint={paint}
        describe={(bar) => [
          `Rollout ${bar.id}: ${bar.status}${bar.seconds === undefined ? "" : ` in ${seconds(bar.seconds)}`}`,
          ...piecesOf(bar, inkOf)
            .toSorted((a, b) => b[1] - a[1])
            .slice(0, 4)
            .map(([name, length]) => `${name}: ${seconds(length)}`),
          bar.output_tokens !== undefined &&
            `${count(bar.output_tokens, "token")}${bar.workers ? ` on ${bar.workers.join(", ")}` : ""}`,
          bar.reward !== undefined && `Reward ${figure(bar.reward)}`,
          bar.open_stage && `Still in ${bar.open_stage}`,
          bar.error?.slice(0, 200),
          bar.shared > 1 && `It stands for ${whole(bar.shared)} rollouts that ended together`,
        ]}
        first={(bar) => bar.marked}
        link={(bar) => linkTo("trace", { run: run.id, id: bar.id, at: bar.start })}
      />
      <Legend items={[...stages].slice(0, 12).map((name) => [name, inkOf(name)])} />
    </div>
  );
}

function Curve({ data }: { data: Data }) {
  const curve = [0, ...(data.finishing_curve ?? [])];
  const withoutTail = data.without_slowest_5_percent;
  return (
    <div>
      {withoutTail !== undefined && (
        <>
          <h4>Finishing curve</h4>
          <Lines
            label="The share of rollouts that had ended"
            x={curve}
            lines={[{ name: "ended", ink: "series-1", values: curve.map((_, i) => i / (curve.length - 1)) }]}
            formatX={seconds}
            formatY={percent}
            shades={[{ range: [withoutTail, data.seconds ?? withoutTail], ink: "other", name: "" }]}
            height={190}
          />
        </>
      )}
      <dl class="facts">
        {[
          ["Length of the step", seconds(data.seconds)],
          ["Waiting for the last 5%", seconds(data.tail_seconds)],
          ...Object.entries(data.status).map(([status, n]) => [status, whole(n)]),
        ].map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
    </div>
  );
}
