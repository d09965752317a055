// Calls to the REST API. The token lasts as long as the tab, and travels only in a header.

const TOKEN = "berth.token";

export const session = {
  token: () => sessionStorage.getItem(TOKEN),
  start: (token) => sessionStorage.setItem(TOKEN, token),
  end: () => sessionStorage.removeItem(TOKEN),
};

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A query string of the values that are set, with its `?`. */
export function search(values) {
  const set = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return set.length ? `?${new URLSearchParams(set)}` : "";
}

/** `path` is a list of segments, so that no id can add a segment or a query. */
export const get = (path, query = {}, token = session.token()) => call(path, query, token, {});

/** A POST that changes nothing, and that readers may make. */
export const question = (path, body) =>
  call(path, {}, session.token(), { method: "POST", body: JSON.stringify(body) });

async function call(path, query, token, options) {
  const url = `../${path.map(encodeURIComponent).join("/")}${search(query)}`;
  const headers = token ? { "X-Auth-Token": token } : {};
  const response = await fetch(url, { ...options, headers, cache: "no-store", redirect: "error" }).catch(() => {
    throw new ApiError(0, "Berth is not answering");
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.error?.message ?? `HTTP status ${response.status}`);
}
