import { render } from "preact";
import { useEffect, useErrorBoundary } from "preact/hooks";
import { saved } from "./data";
import { Compare } from "./pages/compare";
import { RunPages } from "./pages/run";
import { Runs } from "./pages/runs";
import { SavedReport } from "./pages/saved";
import { Search } from "./pages/search";
import { TracePage } from "./pages/trace";
import { Header } from "./parts/header";
import { ConnectionNotice } from "./parts/live";
import { Empty } from "./parts/states";
import { type Route, useRoute } from "./route";
import { startTheme } from "./theme";

function Page({ route }: { route: Route }) {
  const { page, view } = route;
  const [error] = useErrorBoundary();
  if (error) {
    return (
      <p class="failure" role="alert">
        This page could not be drawn, which is a fault in steplens: {String(error)}
      </p>
    );
  }
  if (saved) return <SavedReport />;
  if (page === "") return <Runs view={view} />;
  if (page === "compare") return <Compare view={view} />;
  if (view.run) return <RunPages id={view.run} route={route} />;
  if (page === "trace") return <TracePage view={view} />;
  if (page === "search") return <Search view={view} />;
  return (
    <Empty>
      There is no such page. <a href="#/">See the runs.</a>
    </Empty>
  );
}

function App() {
  const route = useRoute();
  const { page, view } = route;
  useEffect(() => {
    const title = saved
      ? saved.runs.map((run) => run.overview.id).join(", ")
      : [view.run, page || "runs"].filter(Boolean).join(" · ");
    document.title = `${title} · steplens`;
  }, [page, view.run]);
  return (
    <>
      <Header route={route} />
      <ConnectionNotice />
      <main>
        <Page key={view.run ?? `/${page}`} route={route} />
      </main>
    </>
  );
}

startTheme();
render(<App />, document.getElementById("app") ?? document.body);
