// The namespace and the severity that the page is narrowed to. The address holds them, so that it
// can be shared.

import { find, make, part, show } from "./dom.js";

const namespace = find("#namespace", HTMLInputElement);
const severity = find("#severity", HTMLSelectElement);

/** The filter, as the query that the server takes. */
export function filter() {
  const wanted = [...new URLSearchParams(location.search)];
  return new URLSearchParams(
    wanted.filter(([key, value]) => value && (key === "namespace" || key === "severity")),
  );
}

/**
 * Sets the namespaces that the box offers.
 * @param {string[]} names
 */
export function suggest(names) {
  show(part("namespaces"), ...names.map((value) => make("option", { value })));
}

/** @param {() => void} changed */
export function startFilter(changed) {
  const apply = () => {
    const wanted = { namespace: namespace.value.trim().toLowerCase(), severity: severity.value };
    const query = String(new URLSearchParams(Object.entries(wanted).filter(([, value]) => value)));
    if (query === String(filter())) return;
    history.replaceState(null, "", `${location.pathname}${query && "?"}${query}${location.hash}`);
    changed();
  };
  namespace.value = filter().get("namespace") ?? "";
  severity.value = filter().get("severity") ?? "";
  part("filter").addEventListener("change", apply);
  namespace.addEventListener("input", () => namespace.value || apply());
  for (const form of ["filter", "own-namespace"]) {
    part(form).addEventListener("submit", (event) => {
      event.preventDefault();
      if (form !== "filter") namespace.value = find("#own", HTMLInputElement).value;
      apply();
    });
  }
  // Going back may lead to an address with another filter.
  window.addEventListener("popstate", () => {
    const [before, now] = [[namespace.value, severity.value], filter()];
    [namespace.value, severity.value] = [now.get("namespace") ?? "", now.get("severity") ?? ""];
    if (before.join() !== [namespace.value, severity.value].join()) changed();
  });
}
