// Requests to the admin listener.

/** The stream has a line every 2 s, so one that is silent for this long is dead. */
const SILENCE = 10_000;

class Refusal extends Error {}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Words for an error of `ask` or `follow`. */
export const explain = (error) => (error instanceof Refusal ? error.message : "The gateway is unreachable");

export async function ask(path, signal) {
  // The page's own URL may hold the token, and fetch refuses a URL that does. The browser sends it all the same.
  const response = await fetch(new URL(path, location.origin + location.pathname), { signal });
  if (response.ok) return response;
  const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain");
  const reason = isOurs ? (await response.text()).slice(0, 120).replace(/\.?\s*$/, "") : response.statusText;
  throw new Refusal(`${response.status} ${reason}`);
}

/** Calls `onLines` when the stream opens and with each run of whole lines, until it ends or `control` aborts it. */
export async function follow(path, control, onLines) {
  let heard = performance.now();
  const watchdog = setInterval(() => performance.now() - heard > SILENCE && control.abort(), 1000);
  try {
    const reader = (await ask(path, control.signal)).body.getReader();
    const decoder = new TextDecoder();
    let [rest, rested] = ["", heard];
    onLines([]);
    for (;;) {
      const { done, value } = await reader.read();
      if (done || control.signal.aborted) return;
      const lines = (rest + decoder.decode(value, { stream: true })).split("\n");
      rest = lines.pop();
      onLines(lines.filter(Boolean));
      heard = performance.now();
      // In a flood every read is ready at once, which would leave no turn for input and painting.
      if (heard - rested > 20 && !document.hidden) {
        await sleep(0);
        rested = performance.now();
      }
    }
  } finally {
    clearInterval(watchdog);
  }
}
