import { saved } from "../data";
import { kindName } from "../format";
import { Notes, Prose } from "../parts/states";
import { NoFindings } from "../parts/verdict";
import { jobOf, jobs, pictures } from "../pictures";
import { Budget } from "../pictures/budget";
import { GPUSplit } from "../pictures/gpu";
import { change, href } from "../route";
import type { Finding, Overview } from "../types";

/** What the address has for a finding while all are closed. */
export const noFinding = "none";

interface Props {
  run: Overview;
  /** The key of the open finding. In a file, all are open. */
  opened?: string;
  /** The key by which the address names it. That one does not change, so its card is kept. */
  linkedAs?: string;
}

export function Findings({ run, opened, linkedAs }: Props) {
  const job = jobs.find((name) => run[name]);
  const isShown = (picture: string) => run.findings.some((f) => (saved || f.key === opened) && f.pictures.includes(picture));
  // A healthy run has its evidence too.
  const Glance = job && pictures[job][{ training: "steps", rollouts: "rollout-steps", serving: "percentiles" }[job]];
  return (
    <>
      {run.findings.map((finding) => (
        <Card
          key={finding.key === opened ? linkedAs : finding.key}
          run={run}
          finding={finding}
          open={Boolean(saved) || finding.key === opened}
        />
      ))}
      {run.findings.length === 0 && (
        <p class="card verdict">
          <NoFindings verdict={run} /> {!run.judged && "This says nothing about whether the run is healthy."}
          {run.judged && !run.hints && "Nothing that steplens looks for costs this run much time."}
        </p>
      )}
      <Notes label="Hint" notes={run.hints} />
      {run.budget && (!saved || !run.training) && (
        <div class="figures">
          {!isShown("budget") && <Budget run={run} view={{ run: run.id }} plain />}
          {!isShown("gpu") && <GPUSplit run={run} view={{ run: run.id }} plain />}
        </div>
      )}
      {run.findings.length === 0 && Glance && !saved && (job !== "training" || run.training?.steps) && (
        <div class="figures">
          <Glance run={run} view={{ run: run.id }} plain />
        </div>
      )}
    </>
  );
}

function Card({ run, finding, open }: { run: Overview; finding: Finding; open: boolean }) {
  const job = jobOf(run, finding.pictures[0]);
  const view = { run: run.id, finding: finding.key };
  const hasStacks = finding.pictures.includes("stacks");
  const before = finding.example?.before;
  return (
    <article class="card finding" data-kind={finding.kind}>
      <h2>
        <button
          type="button"
          aria-expanded={open}
          disabled={Boolean(saved)}
          onClick={() => change({ finding: open ? noFinding : finding.key })}
        >
          <span class="kind">{kindName(finding.kind)}</span>
          <span>
            <Prose text={finding.summary} />
          </span>
        </button>
      </h2>
      {open && (
        <>
          <div class="reasons">
            <ul>
              {finding.dates && <li>{finding.dates}</li>}
              {finding.evidence?.map((fact, i) => {
                const [sentence = "", ...stack] = fact.split("\n");
                return (
                  <li key={i}>
                    <Prose text={sentence} />
                    {/* The picture of a hang has the whole stacks. */}
                    {stack.length > 0 && <pre>{(hasStacks ? stack.slice(-2) : stack).join("\n")}</pre>}
                  </li>
                );
              })}
            </ul>
            <div class="next">
              {finding.advice && (
                <p>
                  <b>Next move</b>
                  <Prose text={finding.advice} />
                </p>
              )}
              {!saved && (
                <p class="actions">
                  {finding.example && (
                    <a
                      href={href("trace", {
                        run: run.id,
                        ...finding.example,
                        stopped: before === undefined ? undefined : finding.kind,
                      })}
                    >
                      {before === undefined ? "Open a trace" : `Open the last step before the ${finding.kind}`}
                    </a>
                  )}
                  {job && run[job] && <a href={href(job, view)}>Explore {job}</a>}
                </p>
              )}
            </div>
          </div>
          {finding.pictures.map((name) => {
            const own = jobOf(run, name);
            const Picture = own && pictures[own][name];
            return Picture && <Picture key={name} run={run} view={view} plain />;
          })}
        </>
      )}
    </article>
  );
}
