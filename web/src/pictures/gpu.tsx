import { bandwidth, bytes, count, figure, percent, rankName, seconds, unknown, whole } from "../format";
import { Bar, Figure, Legend, Numbers, type Piece, Table } from "../parts/layout";
import { css, type Ink } from "../theme";
import type { Collective, IdleSite, Split, Training } from "../types";
import { findingsOf, type PictureProps } from "./picture";

const kindInks: Record<string, Ink> = {
  matmul: "series-1",
  convolution: "series-6",
  attention: "series-2",
  fused: "series-3",
  elementwise: "series-4",
  normalization: "series-8",
  copy: "series-7",
  collective: "series-5",
};

export const kindInk = (kind: string | undefined): Ink => kindInks[kind ?? ""] ?? "other";

const piecesOf = (s: Split): Piece[] => [
  ["compute", s.compute * s.seconds, "series-1"],
  ["communication alone", s.communication * s.seconds, kindInk("collective")],
  ["idle", s.idle * s.seconds, "wait"],
];

export const phaseName = (phase: string) => (phase === "step" ? "outside the phases" : phase);

const causeNames: Record<string, string> = {
  code: "your code",
  launches: "late launches",
  syncs: "after a sync",
  between_kernels: "between kernels",
  peers: "other ranks",
  profiler: "the profiler",
  host: "the host, in a phase",
};

const siteName = (s: IdleSite) =>
  [s.operator, s.place && `${s.function} ${s.place}`, s.phase !== "step" && `in ${s.phase}`].filter(Boolean).join(", ") ||
  phaseName(s.phase);

function notesOn({ gpu, mfu, mfu_basis: basis, gpu_model }: Training): string[] {
  const memory = gpu?.memory;
  return [
    memory &&
      `Memory peaked at ${bytes(memory.peak_bytes)} on ${rankName(memory.rank)}, which left ${bytes(memory.free_bytes)}. ` +
        `The allocator retried ${count(memory.retries, "time")}.`,
    basis &&
      `Model FLOPs utilisation is about ${percent(mfu ?? 0)}: an estimate, for ${figure(basis.flops_per_token / 1e9)} GFLOP a token ` +
        `and a peak of ${whole(basis.peak_flops / 1e12)} TFLOP/s on each ${gpu_model}.`,
  ].filter((note) => note !== undefined);
}

export function GPUSplit(props: PictureProps) {
  const { training } = props.run;
  const gpu = training?.gpu;
  if (!training || !gpu?.seconds) return null;
  const all = gpu as Split;
  const blamed = findingsOf(props).flatMap((f) => f.ranks ?? []);
  const ranks = (gpu.ranks?.length ?? 0) > 1 ? (gpu.ranks ?? []) : [];
  const matters = (length: number) => length >= all.seconds / 200;
  const rows: [name: string, split: Split, marked?: boolean][] = [
    ["all", all],
    ...ranks.map((r): [string, Split, boolean] => [rankName(r.rank), r, blamed.includes(r.rank)]),
    ...(gpu.phases ?? []).filter((p) => matters(p.seconds)).map((p): [string, Split] => [phaseName(p.phase), p]),
  ];
  if (gpu.source === "samples" && gpu.profiled) rows.push([count(gpu.profiled.steps, "profiled step"), gpu.profiled]);
  const causes = (gpu.idle_causes ?? []).filter((c) => matters(c.seconds));
  const points = Math.round(200 * (gpu.idle_error ?? 0));
  const source =
    gpu.source === "samples"
      ? `Estimated from samples${points >= 2 ? `, to within ${points} points` : ""}.`
      : "From the first kernel that the steps launched to the last.";
  const cut = ranks.length > 0 && ranks.length < training.ranks ? " The ranks are those that communicate least." : "";
  return (
    <Figure title="The GPU in the steps" caption={`${source} Times are the mean of the ranks.${cut}`}>
      <div class="budget gpu">
        <Legend items={piecesOf(all).map(([name, , ink]) => [name, ink])} />
        <Table headings={["Of", "Time ", "Compute ", "Communication ", "Idle ", "Split"]}>
          {rows.map(([name, s, marked], i) => (
            <tr key={i} class={marked ? "marked" : undefined}>
              <td class="name">{name}</td>
              <Numbers of={[seconds(s.seconds), ...[s.compute, s.communication, s.idle].map(percent)]} />
              <td class="stretch">
                <Bar pieces={piecesOf(s)} whole={s.seconds} />
              </td>
            </tr>
          ))}
        </Table>
        {causes.length > 0 && (
          <Table headings={["Why it was idle", "Time ", "Share ", "Mostly"]}>
            {causes.map(({ cause, seconds: length, sites }) => (
              <tr key={cause}>
                <td class="name">{causeNames[cause] ?? cause}</td>
                <Numbers of={[seconds(length), percent(length / all.seconds)]} />
                <td class="stretch">
                  {sites
                    .filter((site) => cause !== "between_kernels" && site.seconds >= length / 10)
                    .slice(0, 3)
                    .map((site, i) => (
                      <div key={i}>
                        <code>{siteName(site)}</code> <span class="aside">{seconds(site.seconds)}</span>
                      </div>
                    ))}
                </td>
              </tr>
            ))}
          </Table>
        )}
        {notesOn(training).map((note) => (
          <p key={note} class="aside">
            {note}
          </p>
        ))}
      </div>
    </Figure>
  );
}

const maxKernels = 12;

export function Kernels({ run }: PictureProps) {
  const { kernel_kinds: kinds, kernels = [], profiled } = run.training?.gpu ?? {};
  if (!kinds || !profiled) return null;
  const all = kinds.reduce((sum, kind) => sum + kind.seconds, 0);
  return (
    <Figure
      title="Kernels"
      caption={`In ${count(profiled.steps, "profiled step")}, as the mean of the ranks, and without collectives.`}
    >
      <div class="budget gpu">
        <Bar pieces={kinds.map((k): Piece => [k.kind, k.seconds, kindInk(k.kind)])} whole={all} />
        <Legend
          items={kinds
            .filter((k) => k.seconds >= all / 200)
            .map((k) => [`${k.kind} ${percent(k.seconds / all)}`, kindInk(k.kind)])}
        />
        <Table headings={["Kind", "Time ", "Share ", "Calls ", "Kernel"]}>
          {kernels.slice(0, maxKernels).map((k) => (
            <tr key={k.name}>
              <td class="name">
                <i class="swatch" style={{ background: css(kindInk(k.kind)) }} />
                {k.kind}
              </td>
              <Numbers of={[seconds(k.seconds), percent(k.seconds / all), whole(Math.round(k.calls))]} />
              <td class="stretch">
                <code>{k.name}</code>
              </td>
            </tr>
          ))}
        </Table>
      </div>
    </Figure>
  );
}

function figuresOf(c: Collective): string[] {
  const [atMost, atLeast] = c.may_include_waiting ? ["≤ ", "≥ "] : ["", ""];
  return [
    whole(Math.round(c.calls)),
    c.bytes ? bytes(c.bytes / c.calls) : unknown,
    seconds(c.exposed_seconds),
    atMost + seconds(c.wire_seconds),
    c.ranks.length > 1 ? atLeast + seconds(c.waiting_seconds) : unknown,
    c.bus_bytes_per_second ? atLeast + bandwidth(c.bus_bytes_per_second) : unknown,
  ];
}

export function Collectives(props: PictureProps) {
  const all = props.run.training?.gpu?.collectives;
  if (!all) return null;
  const blamed = findingsOf(props).flatMap((f) => (f.kind === "communication" ? (f.ranks ?? []) : []));
  const unsure = all.some((c) => c.may_include_waiting)
    ? " With ≤, it may include waiting: ranks are missing, or their calls do not match."
    : "";
  return (
    <Figure
      title="Collectives"
      caption={`Exposed time had no compute beside it. A call's time on the wire is that of the rank that came last.${unsure}`}
    >
      <Table headings={["Operation", "Group", "Calls ", "Each ", "Exposed ", "On the wire ", "Waiting ", "Bus bandwidth "]}>
        {all.map((c, i) => (
          <tr key={i} class={c.ranks.every((rank) => blamed.includes(rank)) ? "marked" : undefined}>
            <td class="name">{c.operation}</td>
            <td title={`Traces of ranks ${c.ranks.join(", ")}`}>
              {[c.group, c.description].filter(Boolean).join(" ") || unknown}
            </td>
            <Numbers of={figuresOf(c)} />
          </tr>
        ))}
      </Table>
    </Figure>
  );
}
