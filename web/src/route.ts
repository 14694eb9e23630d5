// The whole of a view is in the URL's fragment, as #/page?name=value, so that it works under any prefix and from a file.
import { useEffect, useLayoutEffect, useState } from "preact/hooks";

/** View holds the parameters of a page. */
export type View = Record<string, string | undefined>;
export type Changes = Record<string, string | number | boolean | undefined>;

export interface Route {
  page: string;
  view: View;
}

export function queryOf(parameters: Changes): string {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== "");
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

export function href(page: string, parameters: Changes = {}): string {
  const query = queryOf(parameters);
  return `#/${page}${query && "?"}${query}`;
}

function current(): Route {
  const [, page = "", query] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { page, view: Object.fromEntries(new URLSearchParams(query)) };
}

export function go(to: string): void {
  location.hash = to;
}

/** Changes some parameters of the page. What is not worth a press of Back, such as a selection, replaces the entry. */
export function change(changes: Changes, replace = false): void {
  const { page, view } = current();
  const to = href(page, { ...view, ...changes });
  if (replace) {
    history.replaceState(history.state, "", to);
    dispatchEvent(new Event("hashchange"));
  } else {
    go(to);
  }
}

const readerActs = ["wheel", "keydown", "pointerdown"];

/** Returns the route. A new page starts at its top, and one that was left is scrolled to where it was. */
export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const follow = () => setRoute(current());
    let timer = 0;
    const remember = () => {
      const hash = location.hash;
      clearTimeout(timer);
      timer = setTimeout(() => hash === location.hash && history.replaceState({ top: scrollY }, ""), 100);
    };
    history.scrollRestoration = "manual";
    addEventListener("hashchange", follow);
    addEventListener("scroll", remember);
    follow();
    return () => {
      removeEventListener("hashchange", follow);
      removeEventListener("scroll", remember);
    };
  }, []);

  useLayoutEffect(() => {
    const top: number = history.state?.top ?? 0;
    scrollTo(0, top);
    if (top === 0) return;
    // The page grows as its data comes, so the place is held until that is over or the reader acts.
    const growing = new ResizeObserver(() => scrollTo(0, top));
    const timer = setTimeout(() => release(), 3000);
    const release = () => {
      clearTimeout(timer);
      growing.disconnect();
      for (const act of readerActs) removeEventListener(act, release);
    };
    growing.observe(document.body);
    for (const act of readerActs) addEventListener(act, release);
    return release;
  }, [route.page, route.view.run]);
  return route;
}
