import { Figure } from "../parts/layout";
import type { Link } from "../types";
import { findingsOf, type PictureProps } from "./picture";

export function Waits(props: PictureProps) {
  const chain = findingsOf(props).find((f) => f.chain)?.chain;
  if (!chain) return null;
  return (
    <div data-picture="waits">
      <Figure title="Who waits for whom" caption="Each arrow points from ranks that wait to those that they wait for.">
        <ul class="waits">
          <Branch chain={chain} at={0} />
        </ul>
      </Figure>
    </div>
  );
}

/** Draws a link, and beside it those that wait for it. One that waits for several hangs from the first. */
function Branch({ chain, at }: { chain: Link[]; at: number }) {
  const link = chain[at];
  const waiting = [...chain.keys()].filter((i) => i > at && (chain[i]?.to?.[0] ?? 0) === at);
  return (
    <li>
      <p class={link?.marked ? "marked" : undefined}>
        <b>{link?.who}</b>
        {link?.whom && <span>for {link.whom}</span>}
        <span>{link?.whom ? `in ${link.where}` : link?.where}</span>
      </p>
      {waiting.length > 0 && (
        <ul>
          {waiting.map((i) => (
            <Branch key={i} chain={chain} at={i} />
          ))}
        </ul>
      )}
    </li>
  );
}
