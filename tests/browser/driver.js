// Drives one headless Chromium for tests/gateway/harness/browser.rs, and serves the site that it visits.
//
// Usage: node driver.js SOCKET. Each line on the socket is [command, ...arguments], and is answered with a line
// {value} or {error}. The browser ends when the socket closes.

const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const { once } = require("node:events");
const { execSync } = require("node:child_process");

const { chromium } = require("playwright-core");

const DOMAIN = "shop.localhost";
const AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/150.0.0.0 Safari/537.36";
const PATIENCE = 50_000;

function launch() {
  return chromium.launch({
    executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
    ignoreDefaultArgs: ["--disable-back-forward-cache"],
    args: [
      // Nothing else resolves, so not even a failing test reaches another machine.
      `--host-resolver-rules=MAP *.${DOMAIN} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`,
      "--no-proxy-server",
      "--disable-gpu",
      "--disable-quic",
      // PostHog's SDK sends nothing from a browser that says it is automated.
      "--disable-blink-features=AutomationControlled",
      `--user-agent=${AGENT}`,
    ],
  });
}

/** Serves the npm packages under /node_modules/, and `site.html` at every other path. */
async function serve(site) {
  const server = http.createServer((request, response) => {
    const [, file] = new URL(request.url, "http://site").pathname.split("/node_modules/");
    if (!file) return response.writeHead(200, { "Content-Type": "text/html; charset=utf-8" }).end(site.html);
    fs.readFile(path.join(process.env.NODE_PATH, file), (error, text) => {
      response.writeHead(error ? 404 : 200, { "Content-Type": "text/javascript; charset=utf-8" }).end(text);
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://www.${DOMAIN}:${server.address().port}`;
}

/** Notes what the context's pages request, and what they complain of. */
function watch(context) {
  const seen = { requests: [], strays: [], complaints: [] };
  const entries = new WeakMap();
  const note = (request, outcome) => Object.assign(entries.get(request) ?? {}, outcome);
  context.on("request", (request) => {
    const { protocol, hostname } = new URL(request.url());
    if (!protocol.startsWith("http")) return;
    if (hostname !== "127.0.0.1" && !hostname.endsWith(`.${DOMAIN}`)) seen.strays.push(request.url());
    const body = request.postDataBuffer();
    const gzipped = body?.[0] === 0x1f && body[1] === 0x8b;
    entries.set(request, { method: request.method(), url: request.url(), kind: request.resourceType(), gzipped });
    seen.requests.push(entries.get(request));
  });
  context.on("response", (response) => note(response.request(), { status: response.status() }));
  context.on("requestfailed", (request) => note(request, { failure: request.failure().errorText }));
  context.on("weberror", (error) => seen.complaints.push(String(error.error())));
  context.on("console", (message) => {
    if (["error", "warning"].includes(message.type())) seen.complaints.push(message.text());
  });
  return seen;
}

async function main() {
  const socket = net.connect(process.argv[2]);
  const site = { html: "" };
  const [browser, origin] = await Promise.all([launch(), serve(site)]);
  // A test's gateway signs its own certificate.
  const context = await browser.newContext({ ignoreHTTPSErrors: true });
  context.setDefaultTimeout(PATIENCE);
  const seen = watch(context);
  let tab;

  const commands = {
    serve(html) {
      site.html = html;
      return origin;
    },
    async open(url) {
      tab ??= await context.newPage();
      await tab.goto(url);
    },
    async openAnother(url) {
      tab = await context.newPage();
      await tab.goto(url);
    },
    setWidth: (width) => tab.setViewportSize({ width, height: 720 }),
    async closeTab() {
      // As a user closes it, with every event of unloading.
      await Promise.all([tab.waitForEvent("close"), tab.close({ runBeforeUnload: true })]);
      tab = undefined;
    },
    evaluate: (code) => tab.evaluate(code),
    click: (selector) => tab.click(selector),
    fill: (selector, text) => tab.fill(selector, text),
    press: (key) => tab.keyboard.press(key),
    setOffline: (isOffline) => context.setOffline(isOffline),
    async becomeStranger(userAgent) {
      await context.clearCookies();
      await (await context.newCDPSession(tab)).send("Emulation.setUserAgentOverride", { userAgent });
    },
    async seen(what) {
      // The tab's reports keep their order, so after this round trip none is on its way. A navigation may cut it short.
      await tab?.evaluate("0").catch(() => {});
      return seen[what];
    },
  };

  for await (const line of readline.createInterface({ input: socket })) {
    const [name, ...args] = JSON.parse(line);
    let answer;
    try {
      answer = { value: await commands[name](...args) };
    } catch (error) {
      answer = { error: String(error) };
    }
    socket.write(`${JSON.stringify(answer)}\n`);
  }
  await browser.close();
  process.exit();
}

main();
