import { figure, rankName } from "../format";
import { Figure } from "../parts/layout";
import { Lines } from "../parts/lines";
import type { Range, Values } from "../types";
import { Drawn, findingOf, gapIndexes, type PictureProps } from "./picture";
import { blamedSteps } from "./training";

const mebibyte = 2 ** 20;

const charts: [signal: string, title: string, unit: number][] = [
  ["loss", "Loss", 1],
  ["gpu_idle_seconds", "GPU idle, ms", 0.001],
  ["gpu_memory_bytes", "GPU memory, MiB", mebibyte],
  ["gpu_retries", "The GPU allocator's retries", 1],
  ["host_memory_bytes", "Host memory, MiB", mebibyte],
  ["tokens", "Tokens", 1],
  ["learning_rate", "Learning rate", 1],
];

export function Signals(props: PictureProps) {
  const finding = findingOf(props);
  const proof = finding?.kind === "diverged" ? "loss" : finding?.kind === "memory_growth" && `${finding.cause}_memory_bytes`;
  const own = (props.run.figures ?? []).filter((name) => !charts.some(([signal]) => signal === name));
  const shown = [...charts, ...own.map((name): (typeof charts)[0] => [name, name, 1])].filter(
    ([signal]) => props.run.signals?.includes(signal) && (!props.plain || !proof || signal === proof),
  );
  if (shown.length === 0) return null;
  return (
    <Drawn<{ rank: number; steps: number[]; values: Record<string, Values>; gaps?: Range[] }>
      name="signals"
      props={props}
      parameters={{ steps: props.view.steps, ranks: props.view.ranks }}
      frame={(picture, { data }) => (
        <Figure
          title="By step"
          caption={data && `As ${rankName(data.rank)} recorded them. A line breaks off where a value is missing or not finite.`}
        >
          {picture}
        </Figure>
      )}
    >
      {({ steps, values, gaps }) => (
        <div class={shown.length > 1 ? "halves" : undefined}>
          {shown.flatMap(([signal, title, unit]) => {
            const own = values[signal]?.map((value) => value && value / unit);
            return own
              ? [
                  <div key={signal}>
                    <p class="aside">{title}</p>
                    <Lines
                      label={title}
                      x={steps}
                      lines={[{ name: title, ink: "series-1", values: own }]}
                      formatX={(step) => `step ${step}`}
                      formatY={figure}
                      counted
                      sparse={signal !== "loss"}
                      gaps={gapIndexes(steps, gaps)}
                      height={150}
                      shades={blamedSteps(props)}
                    />
                  </div>,
                ]
              : [];
          })}
        </div>
      )}
    </Drawn>
  );
}
