// The whole of a view is in the URL's fragment, as #/page?name=value, so that it works under any prefix and from a file.
import { useLayoutEffect, useState } from "preact/hooks";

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

const readerActions = ["wheel", "keydown", "pointerdown"];
/** A page that has loaded nothing for this many milliseconds has its final height. */
const settlingTime = 500;

let releaseScroll = () => {};

/** Scrolls in every frame until the page has settled or the reader acts, since a page grows as its data comes. */
function holdScroll(scroll: () => void): void {
  releaseScroll();
  let frame = 0;
  let loadingAt = performance.now();
  const release = () => {
    cancelAnimationFrame(frame);
    for (const action of readerActions) removeEventListener(action, release);
  };
  const hold = () => {
    scroll();
    if (document.querySelector("[aria-busy=true]")) loadingAt = performance.now();
    if (performance.now() - loadingAt > settlingTime) release();
    else frame = requestAnimationFrame(hold);
  };
  for (const action of readerActions) addEventListener(action, release);
  frame = requestAnimationFrame(hold);
  releaseScroll = release;
}

/**
 * Returns the route. A new page starts at its top, and one that was left is scrolled to where it was.
 * A link may name a picture to scroll to in the parameter "show", which is then taken out of the address.
 */
export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useLayoutEffect(() => {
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
    return () => {
      removeEventListener("hashchange", follow);
      removeEventListener("scroll", remember);
    };
  }, []);

  useLayoutEffect(() => {
    const top: number = history.state?.top ?? 0;
    releaseScroll();
    scrollTo(0, top);
    if (top > 0) holdScroll(() => scrollTo(0, top));
  }, [route.page, route.view.run]);

  const { show, ...view } = route.view;
  useLayoutEffect(() => {
    if (!show) return;
    change({ show: undefined }, true);
    holdScroll(() => document.querySelector(`[data-picture="${CSS.escape(show)}"]`)?.scrollIntoView({ block: "nearest" }));
  }, [show]);
  return { page: route.page, view };
}
