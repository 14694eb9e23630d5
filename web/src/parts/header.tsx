import { useEffect, useRef } from "preact/hooks";
import { saved } from "../data";
import { instant } from "../format";
import { go, href, type Route } from "../route";
import { toggleTheme, useTheme } from "../theme";
import { Live } from "./live";

export function Header({ route }: { route: Route }) {
  const theme = useTheme();
  return (
    <header class="top">
      <a class="brand" href={saved ? undefined : "#/"}>
        <svg viewBox="0 0 16 16" aria-hidden="true">
          <path d="M1 2h8v3H1zM1 11h8v3H1z" />
          <path d="M1 6.500h14v3H1z" />
        </svg>
        steplens
      </a>
      {saved ? (
        <span class="aside grow">A report written at {instant(saved.written, 16)} UTC</span>
      ) : (
        <>
          <nav aria-label="Main">
            <a href="#/" aria-current={route.page === "" ? "page" : undefined}>
              Runs
            </a>
            <a href={href("compare", { after: route.view.run })} aria-current={route.page === "compare" ? "page" : undefined}>
              Compare
            </a>
          </nav>
          <span class="grow" />
          <Live key={route.view.run} run={route.view.run} />
          <SearchBox />
        </>
      )}
      <button
        type="button"
        onClick={toggleTheme}
        aria-label={`Use the ${theme === "dark" ? "light" : "dark"} theme`}
        title="Light or dark"
      >
        <svg viewBox="0 0 16 16" aria-hidden="true">
          <path d="M8 1a7 7 0 1 0 0 14A7 7 0 0 0 8 1zm0 1.500a5.500 5.500 0 0 1 0 11z" fill-rule="evenodd" />
        </svg>
      </button>
    </header>
  );
}

/** A search with a comparison in it is for attributes. Any other is tried as an id, and then as part of a span's name. */
export const searchLink = (text: string, run?: string) =>
  /[=<>~]/.test(text) ? href("search", { run, text }) : href("trace", { run, id: text, or_name: true });

function SearchBox() {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const focus = (e: KeyboardEvent) => {
      if (e.key !== "/" || e.target instanceof HTMLInputElement || e.ctrlKey || e.metaKey) return;
      e.preventDefault();
      input.current?.focus();
    };
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  return (
    <input
      ref={input}
      type="search"
      aria-label="Search all runs"
      placeholder="Trace, rollout or request id, or key=value"
      spellcheck={false}
      onKeyDown={(e) => {
        const text = e.currentTarget.value.trim();
        if (e.key === "Enter" && text) go(searchLink(text));
      }}
    />
  );
}
