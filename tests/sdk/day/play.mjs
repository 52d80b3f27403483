// Sends the steps in STORY through the Node SDK of MAKER, as one batch, and waits until it is delivered.

const { GATEWAY, WRITE_KEY, MAKER, STORY } = process.env;

const start = Date.now();
const steps = JSON.parse(STORY).map((step) => ({ ...step, time: start - step.minutes_ago * 60_000 }));

const makers = {
  async snowplow() {
    const { buildStructEvent, newTracker } = await import("@snowplow/node-tracker");
    const onRequestFailure = () => setTimeout(() => tracker.flush(), 100);
    const tracker = newTracker(
      { namespace: "shop", appId: "shop" },
      { endpoint: GATEWAY, bufferSize: 100, onRequestFailure },
    );
    for (const step of steps) {
      tracker.setDomainUserId(step.device);
      tracker.setUserId(step.user);
      tracker.setSessionId(String(step.session));
      tracker.setIpAddress(step.address);
      tracker.setUseragent(step.agent);
      const event = buildStructEvent({ category: "shop", action: step.name });
      event.add("url", step.url);
      tracker.track(event, [], step.time);
    }
    await tracker.flush();
  },

  async segment() {
    const { Analytics } = await import("@segment/analytics-node");
    const analytics = new Analytics({ writeKey: WRITE_KEY, host: GATEWAY, flushAt: 100 });
    analytics.on("error", console.error);
    for (const step of steps) {
      const context = { ip: step.address, userAgent: step.agent, page: { url: step.url } };
      const call = { anonymousId: step.device, userId: step.user, timestamp: new Date(step.time), context };
      if (step.name === "login") analytics.identify(call);
      else analytics.track({ ...call, event: step.name });
    }
    await analytics.closeAndFlush({ timeout: 60_000 });
  },

  async posthog() {
    const { PostHog } = await import("posthog-node");
    const posthog = new PostHog(WRITE_KEY, { host: GATEWAY, flushAt: 100, fetchRetryDelay: 100 });
    posthog.on("error", console.error);
    for (const step of steps) {
      const properties = {
        $device_id: step.device,
        $user_id: step.user,
        $session_id: String(step.session),
        $ip: step.address,
        $raw_user_agent: step.agent,
        $current_url: step.url,
      };
      const distinctId = step.user ?? step.device;
      posthog.capture({ distinctId, event: step.name, timestamp: new Date(step.time), properties });
    }
    await posthog.shutdown();
  },

  async amplitude() {
    const { Types, init, track } = await import("@amplitude/analytics-node");
    const serverUrl = `${GATEWAY}/amplitude/2/httpapi`;
    await init(WRITE_KEY, { serverUrl, flushIntervalMillis: 100, logLevel: Types.LogLevel.Error }).promise;
    const send = ({ name, url, device, user, session, address, agent, time }) => {
      const options = { device_id: device, user_id: user, session_id: session, ip: address, user_agent: agent, time };
      return track(name, { "[Amplitude] Page Location": url }, options).promise;
    };
    for (const { code, message } of await Promise.all(steps.map(send))) {
      if (code !== 200) console.error(message);
    }
  },
};

await makers[MAKER]();
