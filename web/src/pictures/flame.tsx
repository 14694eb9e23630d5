import { useEffect, useState } from "preact/hooks";
import { count, percent, range, rankName, seconds } from "../format";
import { Input, Select } from "../parts/controls";
import { Figure, Legend } from "../parts/layout";
import { css } from "../theme";
import type { Range } from "../types";
import { Drawn, type PictureProps } from "./picture";

interface Node {
  name: string;
  place?: string;
  file?: string;
  own?: boolean;
  marked?: boolean;
  depth: number;
  from: number;
  seconds: number;
  peers_seconds?: number;
}

interface Data {
  ranks: number[];
  peers?: number[];
  steps: Range;
  seconds: number;
  nodes: Node[];
}

const rowPixels = 20;

function captionOf(data: Data): string {
  const whose = data.ranks.length === 1 ? rankName(data.ranks[0] ?? 0) : `the mean of ${count(data.ranks.length, "rank")}`;
  const against = data.peers ? `, against ${count(data.peers.length, "peer")}` : "";
  return `Samples of steps ${range(data.steps)}, for ${whose}${against}. Each bar is above what it calls. Click one to widen it.`;
}

export function Flame(props: PictureProps) {
  const { run, view, plain } = props;
  if (!run.sampled) return null;
  const ranks = view.flame_ranks ?? view.ranks;
  const steps = view.flame_steps ?? view.steps;
  return (
    <Drawn<Data>
      name="flame"
      props={props}
      parameters={{ ranks, steps, measure: view.frames, relative: view.peers }}
      frame={(picture, { data }) => (
        <Figure
          title="Flame graph"
          caption={data && captionOf(data)}
          controls={
            !plain && (
              <>
                <Input label="Rank" name="flame_ranks" value={ranks?.replace("..", "-")} hint="all" size={4} />
                <Input label="Steps" name="flame_steps" value={steps?.replace("..", "-")} hint="20-59" size={9} />
                {(data?.peers || view.peers) && (
                  <Select
                    label="Colour"
                    name="peers"
                    value={view.peers}
                    options={[
                      ["", "against peers"],
                      ["false", "by whose code"],
                    ]}
                  />
                )}
                <Select
                  label="Libraries"
                  name="frames"
                  value={view.frames}
                  options={[
                    ["", "folded"],
                    ["all", "every frame"],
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
      {(data) => <Bars data={data} />}
    </Drawn>
  );
}

/** Returns a bar's colours. Against peers, a bar is tinted by the share of it that they do not have. */
function inksOf(node: Node, whole: number): { background: string; color: string } {
  const lead = node.seconds - (node.peers_seconds ?? node.seconds);
  if (node.peers_seconds === undefined) {
    const ink = node.depth === 0 ? "other" : node.own ? "series-3" : undefined;
    return ink ? { background: css(ink), color: css(`on-${ink}`) } : { background: css("wait"), color: css("text") };
  }
  // A sample or two of difference is chance.
  const strength = Math.abs(lead) < whole / 50 ? 0 : Math.abs(lead) / Math.max(node.seconds, node.peers_seconds);
  const tint = css(lead > 0 ? "heat-more" : "heat-less");
  return { background: `color-mix(in srgb, ${tint} ${Math.round(45 * strength)}%, ${css("grid")})`, color: css("text") };
}

const labelOf = (node: Node) => (node.place ? `${node.name} ${node.place}` : node.name);

function describe(node: Node, whole: number): string {
  const peers = node.peers_seconds === undefined ? "" : `; the peers ${seconds(node.peers_seconds)}`;
  return `${labelOf(node)}: ${seconds(node.seconds)}, ${percent(node.seconds / whole)}${peers}${node.file ? `\n${node.file}` : ""}`;
}

function Bars({ data }: { data: Data }) {
  // As shares of the whole, so that the place is about kept while a live run grows.
  const [zoom, setZoom] = useState<Range>([0, 1]);
  const [pointed, setPointed] = useState<Node>();
  useEffect(() => setZoom([0, 1]), [data.ranks.join(), data.steps[0]]);
  const [left, width] = [zoom[0] * data.seconds, (zoom[1] - zoom[0]) * data.seconds];
  const shown = data.nodes.flatMap((node) => {
    const [from, to] = [Math.max(node.from, left), Math.min(node.from + node.seconds, left + width)];
    return to - from > width / 1000 ? [{ node, from, to }] : [];
  });
  const depth = Math.max(0, ...shown.map(({ node }) => node.depth));
  return (
    <>
      <div class="flame" style={{ height: `${(depth + 2) * rowPixels}px` }}>
        <button
          type="button"
          style={{ left: 0, top: 0, width: "100%", background: css("sunken") }}
          onClick={() => setZoom([0, 1])}
        >
          {`all, ${seconds(data.seconds)}${width < data.seconds ? " (click to zoom out)" : ""}`}
        </button>
        {shown.map(({ node, from, to }) => (
          <button
            key={`${node.depth} ${node.from}`}
            type="button"
            class={node.marked ? "marked" : undefined}
            title={describe(node, data.seconds)}
            style={{
              left: `${(100 * (from - left)) / width}%`,
              width: `${(100 * (to - from)) / width}%`,
              top: `${(node.depth + 1) * rowPixels}px`,
              ...inksOf(node, data.seconds),
            }}
            onPointerEnter={() => setPointed(node)}
            onFocus={() => setPointed(node)}
            onClick={() => setZoom([node.from / data.seconds, (node.from + node.seconds) / data.seconds])}
          >
            {labelOf(node)}
          </button>
        ))}
      </div>
      <Legend
        items={
          data.peers
            ? [
                ["longer than the peers", "heat-more"],
                ["shorter", "heat-less"],
                ["alike", "grid"],
              ]
            : [
                ["phase", "other"],
                ["your code", "series-3"],
                ["a library", "wait"],
              ]
        }
      />
      <p class="aside">{pointed ? describe(pointed, data.seconds) : "\u00a0"}</p>
    </>
  );
}
