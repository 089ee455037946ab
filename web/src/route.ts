// The page is named by the URL's fragment, as in #/vms/default/web/console.
import { useLayoutEffect, useState } from "preact/hooks";
import { keyOf, type Thing } from "./kinds";

export const linkTo = (section: string, thing: Thing): string => `#/${section}/${keyOf(thing)}`;

export function go(link: string): void {
  location.hash = link;
}

export function useRoute(): { steps: string[]; query: URLSearchParams } {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    const changed = () => (location.hash.startsWith("#token=") ? location.reload() : setHash(location.hash));
    addEventListener("hashchange", changed);
    return () => removeEventListener("hashchange", changed);
  }, []);
  const [path = "", query] = hash.slice(2).split("?");
  return { steps: path.split("/"), query: new URLSearchParams(query) };
}
