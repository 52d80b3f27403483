// beacongate's page tracker: see docs/tracker.md.
(() => {
  const api = (window.beacongate ||= {});
  if (api.loaded) return;
  api.loaded = true;

  const script = document.currentScript;
  const endpoint = script.dataset.endpoint || new URL("batch", script.src);
  const page = crypto.getRandomValues(new Uint32Array(3)).join(".");
  const MAX_QUEUE = 1000;
  let queue = [];
  let count = 0;
  let failures = 0;
  let isBusy, isLeaving, lastUrl;

  const size = (text) => new Blob([text]).size;
  const wrap = (batch) => `{"sent":${Date.now()},"list":[${batch}]}`;

  // Small, since all requests that outlive a page share 64 KiB.
  function nextBatch() {
    let bytes = 0;
    const end = queue.findIndex((event, index) => (bytes += size(event) + 1) > 16000 && index);
    return queue.slice(0, end < 0 ? MAX_QUEUE : end);
  }

  function enqueue(events) {
    queue = events.slice(0, MAX_QUEUE);
    if (!isBusy) isBusy = setTimeout(send, 1000);
  }

  async function send() {
    const batch = nextBatch();
    if (!batch.length) return (isBusy = false);
    let body = wrap(batch);
    if (window.CompressionStream) {
      const stream = new Blob([body]).stream().pipeThrough(new CompressionStream("gzip"));
      body = await new Response(stream).arrayBuffer().catch(() => body);
    }
    // Until now, leave() could take the batch. From here, keepalive guards it.
    if (batch.some((event, index) => event !== queue[index])) return send();
    queue.splice(0, batch.length);
    const signal = AbortSignal.timeout?.(30000);
    const options = { method: "POST", body, credentials: "include", keepalive: true, signal };
    const reply = await fetch(endpoint, options).catch(() => {});
    // Until its reply is read, Chromium counts a request against the 64 KiB.
    await reply?.arrayBuffer().catch(() => {});
    if (reply?.status < 500 && ![408, 429].includes(reply.status)) {
      failures = 0;
      return send();
    }
    enqueue([...batch, ...queue]);
    const seconds = Math.max(+reply?.headers.get("Retry-After") || 0, Math.min(2 ** failures++, 60));
    setTimeout(send, seconds * (1000 + Math.random() * 500));
  }

  function leave() {
    isLeaving = true;
    const sent = [];
    while (queue.length) {
      const batch = nextBatch();
      if (!navigator.sendBeacon(endpoint, wrap(batch))) break;
      sent.push(...queue.splice(0, batch.length));
    }
    // A beacon's reply is unseen, so in an outage a page that lives on sends it again.
    const doubted = failures ? sent : [];
    setTimeout(() => {
      isLeaving = false;
      enqueue([...doubted, ...queue]);
    }, 1000);
  }

  api.track = (name, properties) => {
    try {
      const id = `${page}-${count++}`;
      const event = JSON.stringify({ id, name, time: Date.now(), url: location.href, properties });
      if (size(event) > 60000) throw new Error("event too large");
      enqueue([...queue, event]);
      if (isLeaving) leave();
    } catch (error) {
      console.warn("beacongate:", error);
    }
  };

  function view(event) {
    if (location.href === lastUrl && !event?.persisted) return;
    api.track("page_view", { title: document.title, referrer: lastUrl || document.referrer });
    lastUrl = location.href;
  }

  for (const name of ["pushState", "replaceState"]) {
    const original = history[name];
    history[name] = (...args) => {
      original.apply(history, args);
      view();
    };
  }
  addEventListener("popstate", view);
  addEventListener("pageshow", view);
  addEventListener("pagehide", leave);
  document.addEventListener("visibilitychange", () => document.hidden && leave());

  view();
  for (const args of api.q?.splice(0) || []) api.track(...args);
})();
