// One item of the tail: a line that gives its gist, and opens to the whole record.

import { element } from "./dom.js";
import { clock } from "./format.js";
import { members, pretty, unquote } from "./json.js";
import { layers } from "./raw.js";

const MAX_CELL = 300;
const NOTICE = 2000;

const cell = (name, text) => element("span", name, text.slice(0, MAX_CELL));
const panel = (title, ...content) => element("section", "", element("h3", "", title), ...content);

function gist(item, fields, field) {
  if (item.kind !== "accepted" && fields.has("error")) return [cell("reason", field("error")), " ", cell("detail", field("detail"))];
  if (fields.has("status")) return [cell("", `${field("status")} in ${field("duration_ms")} ms`)];
  return [cell("", fields.get("event") ?? fields.get("params") ?? (fields.has("request_id") ? "no event" : item.text))];
}

/** A page that is served over plain HTTP, off loopback, has no `navigator.clipboard`. */
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!isCopied) throw new Error("The browser refused to copy");
}

function copyButton(item) {
  const label = item.is_cut ? "Copy the start" : "Copy";
  const button = element("button", "copy", label);
  button.addEventListener("click", async () => {
    button.textContent = await copy(item.text).then(() => "Copied", () => "Could not copy");
    setTimeout(() => (button.textContent = label), NOTICE);
  });
  return button;
}

async function open(row, item) {
  const fields = members(item.text);
  const title = (item.kind === "refused" ? "Request" : "Record") + (item.is_cut ? " · the start only" : "");
  const record = fields.size ? pretty(item.text) : element("pre", "", item.text);
  const body = element("div", "body", panel(title, copyButton(item), record));
  row.append(body);
  if (item.kind !== "rejected" || !fields.has("raw")) return;
  const inputs = await layers(unquote(fields.get("raw")), item.is_cut);
  body.prepend(element("div", "input", ...inputs.map(([title, text]) => panel(title, element("pre", "", text)))));
}

export function makeRow(item) {
  const fields = members(item.text);
  const field = (name) => unquote(fields.get(name));
  const summary = element(
    "summary",
    "",
    cell("time", `${clock(item.time)}.${String(item.time % 1000).padStart(3, "0")}`),
    cell(`kind ${item.kind}`, item.kind),
    cell("topic", item.topic || "–"),
    cell("client", field("ip")),
    cell("request", `${field("method")} ${field("path")}`),
    element("span", "gist", ...gist(item, fields, field)),
  );
  const row = element("details", item.kind, summary);
  row.addEventListener("toggle", () => open(row, item), { once: true });
  return row;
}
