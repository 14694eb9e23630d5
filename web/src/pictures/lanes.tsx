import { count, percent, rankName, seconds } from "../format";
import { Input, Stepper } from "../parts/controls";
import { Figure, type Key, Legend } from "../parts/layout";
import { axisHeight, leftMargin, type Pen } from "../parts/pen";
import { Plot } from "../parts/plot";
import type { Ink } from "../theme";
import { kindInk, phaseName } from "./gpu";
import { Drawn, type PictureProps } from "./picture";

interface Block {
  from: number;
  seconds: number;
  busy: number;
  count: number;
  name: string;
  kind?: string;
}

interface Data {
  rank: number;
  step: number;
  previous?: number;
  next?: number;
  seconds: number;
  began: number;
  host: Block[];
  waits: Block[];
  streams: { id: number; blocks: Block[] }[];
}

export function Lanes(props: PictureProps) {
  const { run, view, plain } = props;
  if (!run.training?.gpu?.profiled) return null;
  const rank = view.lanes_rank;
  return (
    <Drawn<Data>
      name="lanes"
      props={props}
      parameters={{ step: view.step, ranks: rank || view.ranks }}
      frame={(picture, { data, loading }) => (
        <Figure
          title={`The host and the GPU in ${data ? `step ${data.step}${data.rank < 0 ? "" : `, on ${rankName(data.rank)}`}` : "one step"}`}
          caption="The host launches kernels, and the streams run them later. Where no stream has one, the GPU is idle."
          controls={
            !plain && (
              <>
                <Stepper noun="profiled step" reply={{ data, loading }} choose={(step: number) => ({ step })} />
                {run.training && run.training.ranks > 1 && (
                  <Input label="Rank" name="lanes_rank" value={rank ?? data?.rank} size={4} />
                )}
              </>
            )
          }
        >
          {picture}
        </Figure>
      )}
    >
      {(data) => <Rows data={data} />}
    </Drawn>
  );
}

interface Row {
  text: string;
  blocks: Block[];
  inkOf: (block: Block) => Ink;
  isStream?: boolean;
}

const top = 4;
const tall = 28;
const gap = 4;

const labelOf = (block: Block) => (block.kind ? block.name : phaseName(block.name));

function Rows({ data }: { data: Data }) {
  const rows: Row[] = [
    { text: "host", blocks: data.host, inkOf: (block) => (block.name === "step" ? "wait" : "other") },
    ...(data.waits.length > 0 ? [{ text: "host waits", blocks: data.waits, inkOf: () => "blame-soft" }] : []),
    ...data.streams.map(({ id, blocks }) => ({
      text: `stream ${id}`,
      blocks,
      inkOf: (b: Block) => kindInk(b.kind),
      isStream: true,
    })),
  ];
  const bottom = top + tall * rows.length;

  const paint = (pen: Pen, width: number) => {
    const scale = (width - leftMargin) / data.seconds;
    pen.secondsAxis(leftMargin, width - leftMargin, top, bottom, data.seconds);
    pen.rowLabels(rows, top - gap / 2, tall);
    return rows.map((row, r) => {
      const [y, h] = [top + r * tall, tall - gap];
      if (row.isStream && data.began * scale >= 1) pen.stripes(leftMargin, y, data.began * scale, h, "wait");
      return row.blocks.map((block) => {
        const [x, w] = [leftMargin + block.from * scale, block.seconds * scale];
        const ink = row.inkOf(block);
        // Kernels that are too short to draw apart are as tall as they are dense.
        const filled = Math.max(h * Math.min(block.busy, 1), 2);
        pen.box(x, y + h - filled, w - (w > 4 && !row.isStream ? 1 : 0), filled, ink);
        if (!row.isStream) pen.text(labelOf(block), x + 5, y + h / 2, "left", ink === "other" ? "on-other" : "text", w - 10);
        return { x, y, w, h, datum: { row, block } };
      });
    });
  };

  const kinds = new Set(
    data.streams.flatMap((stream) => stream.blocks.map((b) => (kindInk(b.kind) === "other" ? "other" : b.kind))),
  );
  const legend = [...kinds].map((kind): Key => [kind ?? "other", kindInk(kind)]);
  if (data.waits.length > 0) legend.push(["the host waits for the GPU", "blame-soft"]);
  if (data.began > data.seconds / 200) legend.push(["stripes: the GPU is still at earlier steps", "wait"]);
  return (
    <>
      <Plot
        label={`The host and the GPU's streams in step ${data.step}`}
        height={bottom + axisHeight}
        source={data}
        paint={paint}
        describe={({ row, block }) => [
          labelOf(block),
          `${seconds(block.seconds)} on ${row.text}, from ${seconds(block.from)}`,
          block.count > 1 &&
            `The longest of ${count(block.count, row.isStream ? "kernel" : "span")}, which fill ${percent(block.busy)} of that`,
        ]}
      />
      <Legend items={legend} />
    </>
  );
}
