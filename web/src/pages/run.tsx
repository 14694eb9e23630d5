import { useEffect } from "preact/hooks";
import { saved, useData } from "../data";
import { count, instant, kindName, lengthOf } from "../format";
import { Headlines } from "../parts/headlines";
import { Age } from "../parts/live";
import { Empty, Loaded, Notes, Prose } from "../parts/states";
import { type Job, jobOf, jobs, pictures } from "../pictures";
import { findingOf, type PictureProps, stopOf } from "../pictures/picture";
import { change, href, type Route } from "../route";
import type { Overview } from "../types";
import { Findings, noFinding } from "./findings";
import { Logs } from "./logs";
import { Metrics } from "./metrics";
import { RolloutList } from "./rollout-list";
import { Search } from "./search";
import { TracePage } from "./trace";

function contentsOf(run: Overview): string {
  if (run.dumps && !run.spans) return count(run.dumps, "flight-recorder dump");
  return `${run.serving && !run.spans ? "Metrics" : count(run.spans, "span")} over ${lengthOf(run)}`;
}

export function RunTitle({ id, run }: { id: string; run?: Overview }) {
  return (
    <div class="title">
      <div>
        <h1>{id}</h1>
        {run?.narrowed && <p class="narrowed">This report covers only {run.narrowed.text}.</p>}
        {run ? (
          <p>
            {run.narrowed && "The whole run: "}
            {/* A file cannot know what the run has done since it was written. */}
            {contentsOf(run)},{" "}
            {saved ? (
              `up to ${instant(run.end, 16)} UTC`
            ) : (
              <>
                last active <Age time={run.end} />
              </>
            )}
          </p>
        ) : (
          <p>{"\u00a0"}</p>
        )}
      </div>
      {run && <Headlines run={run} />}
    </div>
  );
}

export function RunPages({ id, route }: { id: string; route: Route }) {
  const { page, view } = route;
  const overview = useData<Overview>("run", { run: id, finding: view.finding });
  const run = overview.data;
  const tabs = ["findings", ...jobs.filter((name) => run?.[name]), "metrics", "logs", "search"];
  // These read records, and need not wait for the analysis.
  const Records = { metrics: Metrics, logs: Logs, search: Search, trace: TracePage }[page];
  return (
    <>
      <RunTitle id={id} run={run} />
      <nav class="tabs" aria-label="This run">
        {(page === "trace" ? [...tabs, page] : tabs).map((tab) => (
          <a
            key={tab}
            href={tab === "trace" ? href(tab, view) : href(tab, { run: id })}
            aria-current={tab === page ? "page" : undefined}
          >
            {tab}
            {tab === "findings" && run && run.findings.length > 0 && <span class="kind">{run.findings.length}</span>}
          </a>
        ))}
      </nav>
      {Records ? (
        <Records view={view} />
      ) : (
        <Loaded reply={overview} doing="Analysing the run">
          {(run) => <Analysis run={run} route={route} loading={overview.loading} />}
        </Loaded>
      )}
    </>
  );
}

/** The findings or a job's page. While it is loading, the overview is the one for the finding that the address named before. */
function Analysis({ run, route: { page, view }, loading }: { run: Overview; route: Route; loading: boolean }) {
  const job = jobs.find((name) => name === page);
  // The first finding is opened, and put in the address so that it stays open when a costlier one comes.
  const asked = view.finding ?? (job ? undefined : run.findings[0]?.key);
  useEffect(() => {
    if (asked !== view.finding) change({ finding: asked }, true);
  }, [asked, view.finding]);

  // A finding's key may change as it grows. The server says which it has now.
  const finding = run.findings.find((f) => f.key === asked)?.key ?? (loading || !asked ? undefined : run.linked);
  const isGone = asked && asked !== noFinding && !finding && !loading;
  return (
    <>
      {isGone && (
        <Notes
          label="Gone"
          notes={[
            run.findings.some((f) => f.kind === asked)
              ? `This run has several ${kindName(asked)} findings, and the link does not say which it is for.`
              : `The ${kindName(asked.split("-")[0] ?? "")} finding that this link is for is not among this run's findings. ` +
                "Later data may have explained it otherwise, or its steps may have been removed.",
          ]}
        />
      )}
      {job ? (
        <JobPage key={job} job={job} run={run} view={{ ...view, finding }} />
      ) : (
        <Findings run={run} opened={finding} linkedAs={asked} />
      )}
    </>
  );
}

export function JobPage({ job, ...props }: PictureProps & { job: Job }) {
  const { run, view, plain } = props;
  if (!run[job]) return <Empty>This run has no {job} spans.</Empty>;
  // A run that has stopped says so on its training page, whichever finding led there.
  const stop = job === "training" && !plain ? stopOf(run) : undefined;
  const noted = new Set([stop, findingOf(props)].filter((finding) => finding !== undefined));
  const stopped = view.step === "end" || (!plain && run.findings.some((f) => f.pictures.includes("stacks")));
  const shown = Object.entries(pictures[job]).filter(
    ([name]) =>
      (name !== "stacks" || stopped) &&
      jobOf(run, name) === job &&
      (name !== "waits" || !plain) &&
      (!["heatmap", "steps", "progress", "timeline"].includes(name) || run.training?.steps || stopped),
  );
  return (
    <>
      {[...noted].map((finding) => (
        <p key={finding.key} class="note blamed">
          <b>{kindName(finding.kind)}</b>
          <span>
            <Prose text={finding.summary} />
          </span>
        </p>
      ))}
      {job === "training" && !run.training?.steps && !stopped && (
        <Empty>No span of this run marks a finished step. Its findings page says what to turn on.</Empty>
      )}
      <div class="figures">
        {shown.map(([name, Picture]) => (
          <Picture key={name} {...props} />
        ))}
        {job === "rollouts" && !plain && <RolloutList {...props} />}
      </div>
    </>
  );
}
