// Asking `berth ui`. An exported page has its answers inside it.

const embedded = document.getElementById("answers");
const answers = embedded && JSON.parse(embedded.textContent);

export const isExport = Boolean(answers);

export class Failure extends Error {
  /** `kind` is locked, forbidden, unreachable, refused, or stopped if `berth ui` itself doesn't answer. */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** Moves the token out of the address, so that an address can be passed on. `before` is the tab's last address. */
export function takeToken(before = "") {
  const given = /^#token=([\w-]+)$/.exec(location.hash);
  if (given && !isExport) {
    localStorage.setItem("token", given[1]);
    history.replaceState(null, "", /#\/.*/.exec(before)?.[0] ?? "#/cluster");
  }
  return Boolean(given);
}

/** A report comes with `freshFor`, the seconds for which asking again is of no use. */
export async function ask(name, query = {}, { signal, body } = {}) {
  const answer = isExport ? answers[name] : await fetched(name, query, signal, body);
  if (answer.error) throw new Failure(answer.kind, answer.error);
  return answer;
}

async function fetched(name, query, signal, body) {
  try {
    const response = await fetch(`api/${name}?${new URLSearchParams(query)}`, {
      method: body === undefined ? "GET" : "POST",
      headers: { Authorization: `Bearer ${localStorage.getItem("token")}` },
      body,
      signal,
    });
    if (!response.headers.get("Content-Type").includes("json")) {
      return { kind: "refused", error: `berth ui refused the request (HTTP ${response.status})` };
    }
    return { ...(await response.json()), freshFor: Number(response.headers.get("Berth-Fresh-For")) };
  } catch {
    signal?.throwIfAborted();
    return { kind: "stopped", error: "berth ui doesn't answer" };
  }
}

/** The mode (live, snapshot or export), the source's name and the user's namespace. */
export const about = {};

export async function loadAbout() {
  Object.assign(about, await ask("about"));
}
