// Requests to the admin listener. Each is short, since all the tabs of a browser share six connections to it.

const TIMEOUT = 5000;

class Refusal extends Error {}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Words for an error of `ask`. */
export const explain = (error) => (error instanceof Refusal ? error.message : "The gateway is unreachable");

export async function ask(path) {
  // The page's own URL may hold the token, and fetch refuses a URL that does. The browser sends it all the same.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT) });
  if (response.ok) return response;
  const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain");
  const reason = isOurs ? (await response.text()).slice(0, 120).replace(/\.?\s*$/, "") : response.statusText;
  throw new Refusal(`${response.status} ${reason}`);
}
