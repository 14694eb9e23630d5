import { saved } from "../data";
import { Empty } from "../parts/states";
import { jobs } from "../pictures";
import { Findings } from "./findings";
import { JobPage, RunTitle } from "./run";

/** The one page of a file that `report --html` wrote: each run's findings, and then its figures. */
export function SavedReport() {
  if (!saved?.runs.length) return <Empty>The files held no spans, metrics or logs.</Empty>;
  return saved.runs.map(({ overview: run }) => (
    <section key={run.id} class="saved">
      <RunTitle id={run.id} run={run} />
      <Findings run={run} />
      {jobs
        .filter((job) => run[job])
        .map((job) => (
          <section key={job}>
            <h2>{job}</h2>
            <JobPage job={job} run={run} view={{}} plain />
          </section>
        ))}
    </section>
  ));
}
