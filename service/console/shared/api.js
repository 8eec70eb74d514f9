// Calls to the service. The API key lives in this tab's session storage, and travels only in a header.

const KEY = "deferral.key";
const TIMEOUT_MS = 30_000;
// A gateway may serve all of this under a prefix.
const ROOT = new URL("../..", import.meta.url);
// What a gateway says of a service that is down or busy.
const OUTAGE_STATUSES = [408, 429, 502, 503, 504];
const LONG_INTEGER = /[:,[]-?\d{16,}[,\]}]/;
const unanswered = new Set();

export const storedKey = {
  get: () => sessionStorage.getItem(KEY),
  set: (key) => sessionStorage.setItem(KEY, key),
  forget: () => sessionStorage.removeItem(KEY),
};

export class ApiError extends Error {
  /**
   * Creates the error of a failed call.
   * `status` is 0 unless the reply was the service's own. `gateway` is the status of a reply from anything else.
   * `problem` is the service's problem document.
   */
  constructor(status, message, { gateway = null, problem = {} } = {}) {
    super(message);
    Object.assign(this, { status, gateway, problem });
  }

  /** Whether the same call may work later. */
  get temporary() {
    return [0, 408, 429].includes(this.status) || this.status >= 500;
  }

  /** Whether the service is down or busy, so that no other call would fare better. */
  get outage() {
    return OUTAGE_STATUSES.includes(this.gateway ?? this.status) || (this.status === 0 && this.gateway === null);
  }
}

/**
 * Calls the service, and resolves to parsed JSON, a Blob for an image, or null for 204. Rejects with an ApiError.
 * `expect` says whether that is what the service would send, since a gateway can reply 200 in its place.
 */
export async function call(method, path, body, { keepalive = false, expect = () => true } = {}) {
  const headers = {};
  if (storedKey.get()) headers.Authorization = `Bearer ${storedKey.get()}`;
  if (body) headers["Content-Type"] = "application/json";
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  // The service never redirects these, and a redirect that was followed could turn a POST into a GET.
  const options = { method, headers, body: JSON.stringify(body), keepalive, signal, cache: "no-store", redirect: "manual" };
  const asked = { at: performance.now() };
  let response, content;
  try {
    unanswered.add(asked);
    response = await fetch(new URL(path.replace(/^\//, ""), ROOT), options).finally(() => unanswered.delete(asked));
    content = await read(response);
  } catch {
    throw new ApiError(0, "the service can't be reached");
  }
  if (response.ok && content !== undefined && expect(content)) return content;
  if (isProblem(response, content)) throw new ApiError(response.status, content.detail, { problem: content });
  const gateway = response.type === "opaqueredirect" ? 302 : response.status;
  const message = OUTAGE_STATUSES.includes(gateway) ? "the service can't be reached" : "something else replied in the service's place";
  throw new ApiError(0, message, { gateway });
}

/** Returns an `expect` for a reply that is an object with all these fields. */
export const hasFields = (...names) => (reply) => names.every((name) => Object.hasOwn(reply ?? {}, name));

export const whoAmI = () => call("GET", "/whoami", undefined, { expect: hasFields("name", "role", "expert") });

/** Throws a failure that any call would meet, and returns if it was this call's own. */
export async function throwIfGeneral(error) {
  if (error.outage || error.status === 401) throw error;
  if (error.gateway !== null) await whoAmI();
}

/** Returns how many milliseconds the oldest unanswered call has waited. */
export const longestWait = () => Math.max(0, ...[...unanswered].map(({ at }) => performance.now() - at));

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Returns a reply's content, or undefined for anything that the service doesn't send. */
async function read(response) {
  const type = response.headers.get("Content-Type") ?? "";
  if (response.status === 204) return null;
  if (type.startsWith("image/")) return response.blob();
  if (!type.includes("json")) return undefined;
  const text = await response.text();
  try {
    return JSON.parse(text, LONG_INTEGER.test(text) ? keepingDigits : undefined) ?? undefined;
  } catch {
    return undefined;
  }
}

/** Keeps a long integer as text. As a number, a caller's id of 19 digits would be rounded and shown as another. */
function keepingDigits(_name, value, { source = "" } = {}) {
  return /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? source : value;
}

function isProblem(response, content) {
  const typed = response.headers.get("Content-Type")?.startsWith("application/problem+json");
  return typed && !response.ok && content?.status === response.status && typeof content.detail === "string";
}

/**
 * Returns why a call failed, in words for a reviewer that follow "since".
 * The service's own are written for programmers.
 */
export function describeFailure({ outage, gateway, status }) {
  if (outage) return status ? "the service is busy or partly down" : "the service can't be reached";
  if (gateway !== null) return "something else replied in the service's place";
  if (status === 403) return "the service doesn't allow this page or key";
  return status === 422 ? "the service doesn't accept this team or name" : "the service ran into a fault";
}

/** Returns what a reviewer can do about a failure, or "" if they can only wait. */
export function adviseOn({ outage, gateway }) {
  if (outage) return "";
  const first = gateway === null ? "Reload the page." : "You may need to sign in to your network again: reload the page.";
  return `${first} If that doesn't help, tell whoever runs the service.`;
}
