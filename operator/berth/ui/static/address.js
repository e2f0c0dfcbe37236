// A view's address is #/NAME?QUERY.

export function address(view, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${view}${given.size ? `?${given}` : ""}`;
}

export function current() {
  const [, view = "", query = ""] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { view: view || "cluster", query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Records a view's state without drawing the view again. */
export function remember(changes) {
  const { view, query } = current();
  history.replaceState(null, "", address(view, { ...query, ...changes }));
}
