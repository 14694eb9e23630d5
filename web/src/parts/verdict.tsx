import type { Verdict } from "../types";

/** Says what it means that a run has no findings. Only a run that was judged whole, with nothing missing, gets the mark of health. */
export function NoFindings({ verdict: { judged, hints, narrowed } }: { verdict: Verdict }) {
  if (!judged) return <b class="unjudged">Not judged.</b>;
  if (narrowed) return <b>No findings in {narrowed.text}.</b>;
  return hints ? <b>No findings in what was recorded.</b> : <b class="healthy">No findings.</b>;
}
