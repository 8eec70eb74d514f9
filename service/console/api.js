// Calls to the service. The API key lives in this tab's session storage, and travels only in a header.

const KEY = "deferral.key";
const TIMEOUT_MS = 30_000;

export const storedKey = {
  get: () => sessionStorage.getItem(KEY),
  set: (key) => sessionStorage.setItem(KEY, key),
  forget: () => sessionStorage.removeItem(KEY),
};

export class ApiError extends Error {
  /** `status` is 0 when no reply came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the same call may work later. */
  get passing() {
    return [0, 408, 429].includes(this.status) || this.status >= 500;
  }
}

/** Resolves to parsed JSON, a Blob for anything else, or null for 204. Rejects with an ApiError. */
export async function call(method, path, body, { keepalive = false } = {}) {
  const headers = {};
  if (storedKey.get()) headers.Authorization = `Bearer ${storedKey.get()}`;
  if (body) headers["Content-Type"] = "application/json";
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  let response, content;
  try {
    response = await fetch(path, { method, headers, body: JSON.stringify(body), keepalive, signal, cache: "no-store" });
    if (response.status === 204) return null;
    content = await (response.headers.get("Content-Type")?.includes("json") ? response.json() : response.blob());
  } catch {
    throw new ApiError(0, "the service can't be reached");
  }
  if (!response.ok) throw new ApiError(response.status, content.detail ?? `the service replied ${response.status}`);
  return content;
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
