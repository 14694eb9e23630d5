import type { ComponentChildren } from "preact";
import { type Reply, saved, useData } from "../data";
import { useWidth } from "../parts/layout";
import { leftMargin } from "../parts/pen";
import { Loaded } from "../parts/states";
import { type Changes, href, type View } from "../route";
import type { Overview, Range, StepRef } from "../types";

export interface PictureProps {
  run: Overview;
  view: View;
  /** A picture that stands under its finding, or in a file, has no controls. */
  plain?: boolean;
}

export const findingOf = ({ run, view }: PictureProps) => run.findings.find((f) => f.key === view.finding);

/** Returns the finding that the picture is for, or else all of them. */
export const findingsOf = ({ run, view }: PictureProps) => run.findings.filter((f) => !view.finding || f.key === view.finding);

/** Returns the crash or the hang that the run has not got over. */
export const stopOf = (run: Overview) => run.findings.find((f) => f.ongoing && (f.kind === "crash" || f.kind === "hang"));

/** Returns a link that needs the server, which a file lacks. */
export const linkTo = (page: string, parameters: Changes) => (saved ? undefined : href(page, parameters));

/** Returns the link that opens a training step, and scrolls to it. */
export const linkToStep = (view: View, step: number | undefined) => linkTo("training", { ...view, step, show: "timeline" });

/** The parameters that choose a step of rollouts. */
export const stepChoice = ({ step, round = 1 }: StepRef) => ({
  step,
  round: round > 1 || step === undefined ? round : undefined,
});

/** Returns the indexes of the steps that stand for gaps. */
export const gapIndexes = (steps: (number | undefined)[], gaps: Range[] = []) => gaps.map(([first]) => steps.indexOf(first));

/**
 * Returns the edges of some columns as shares of their whole width. Lengths has the steps that each stands for.
 * Gaps are as wide as their steps would be, but together no wider than the rest.
 */
export function columnEdges(lengths: number[], gaps: number[]): number[] {
  const isGap = new Set(gaps);
  const measured = lengths.filter((_, i) => !isGap.has(i));
  const usual = measured.reduce((sum, length) => sum + length, 0) / measured.length;
  const edges = [0];
  lengths.forEach((length, i) => {
    const width = isGap.has(i) ? Math.max(Math.min(length / usual, measured.length / gaps.length), 1) : 1;
    edges.push((edges[i] ?? 0) + width);
  });
  return edges.map((edge) => edge / (edges.at(-1) ?? 1));
}

/** Names what a report's figures cover. */
export const coverage = ({ narrowed }: Overview) => narrowed?.text ?? "the whole run";

/** Adds to a caption what a click does, except in a file, where it does nothing. */
export const withUse = (caption: string, use: string) => (saved ? caption : `${caption} ${use}`);

/** A picture is fetched again only if its width changes by this many pixels. */
const widthStep = 100;

interface DrawnProps<T> {
  name: string;
  props: PictureProps;
  parameters?: Changes;
  pin?: (data: T) => Changes;
  /** Puts the picture, and the controls that its data gives, into a figure. */
  frame: (picture: ComponentChildren, reply: Reply<T>) => ComponentChildren;
  children: (data: T) => ComponentChildren;
}

/** Fetches a picture of the size that the screen has for it. */
export function Drawn<T>({ name, props, parameters, pin, frame, children }: DrawnProps<T>) {
  const [box, room] = useWidth();
  const width = Math.min(Math.max(Math.floor((room - leftMargin) / widthStep), 1) * widthStep, 4000);
  const height = screen.height > 1400 ? 1024 : 512;
  const all = { run: props.run.id, finding: findingOf(props)?.key, width, height, ...parameters };
  const reply = useData<T>(name, room ? all : undefined, pin);
  return (
    <div ref={box} data-picture={name}>
      {frame(<Loaded reply={reply}>{children}</Loaded>, reply)}
    </div>
  );
}

/** Writes the smallest range that holds some numbers, as a parameter. */
export function rangeOf(numbers: number[]): string {
  const sorted = numbers.toSorted((a, b) => a - b);
  return `${Math.floor(sorted[0] ?? 0)}..${Math.ceil(sorted.at(-1) ?? 0)}`;
}

/** Shares some room among rows, which get no taller than tallest. */
export const rowHeight = (rows: number, tallest: number, room = 400) => Math.max(4, Math.min(tallest, Math.floor(room / rows)));
