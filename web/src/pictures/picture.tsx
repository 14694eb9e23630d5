import type { ComponentChildren } from "preact";
import { saved, useData } from "../data";
import { useWidth } from "../parts/layout";
import { leftMargin } from "../parts/pen";
import { Loaded } from "../parts/states";
import { type Changes, href, type View } from "../route";
import type { Overview } from "../types";

export interface PictureProps {
  run: Overview;
  view: View;
  /** A picture that stands under its finding, or in a file, has no controls. */
  plain?: boolean;
}

export const findingOf = ({ run, view }: PictureProps) => run.findings.find((f) => f.key === view.finding);

/** Returns the finding that is being proved, or without one all. */
export const findingsOf = ({ run, view }: PictureProps) => run.findings.filter((f) => !view.finding || f.key === view.finding);

/** Returns the crash or the hang that the run has not got over. */
export const stopOf = (run: Overview) => run.findings.find((f) => f.ongoing && (f.kind === "crash" || f.kind === "hang"));

/** Returns a link that needs the server, which a file lacks. */
export const linkTo = (page: string, parameters: Changes) => (saved ? undefined : href(page, parameters));

/** Adds what can be done with a picture to its caption, where it can be. */
export const withUse = (caption: string, use: string) => (saved ? caption : `${caption} ${use}`);

/** A picture is fetched again only if its width changes by this many pixels. */
const widthStep = 100;

interface DrawnProps<T> {
  name: string;
  props: PictureProps;
  parameters?: Changes;
  pin?: (data: T) => Changes;
  /** Puts the picture, and the controls that its data gives, into a figure. */
  frame: (picture: ComponentChildren, data: T | undefined) => ComponentChildren;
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
      {frame(<Loaded reply={reply}>{children}</Loaded>, reply.data)}
    </div>
  );
}

/** A reader writes a range as 20-59, and the server takes 20..59. */
export const asRange = (text: string | undefined) =>
  text && (/^\d+$/.test(text) ? `${text}..${text}` : text.replace(/\s*[-–]\s*/, ".."));

/** Writes the least range that holds some numbers, as a parameter. */
export function rangeOf(numbers: number[]): string {
  const sorted = numbers.toSorted((a, b) => a - b);
  return `${Math.floor(sorted[0] ?? 0)}..${Math.ceil(sorted.at(-1) ?? 0)}`;
}

/** Shares some room among rows, which get no taller than tallest. */
export const rowHeight = (rows: number, tallest: number, room = 400) => Math.max(4, Math.min(tallest, Math.floor(room / rows)));
