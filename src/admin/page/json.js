// Reads JSON as text. JSON.parse would round an event's large numbers, and fail on a record that was cut.

import { element } from "./dom.js";

const TOKEN = /"(?:[^"\\]+|\\.?)*"?|[{}[\],:]|[^\s"{}[\],:]+/gs;
const MAX_INDENT = 16;

const opens = (token) => token === "{" || token === "[";
const closes = (token) => token === "}" || token === "]";

/** An object's members, each value as its source text. Text that is no object has none. */
export function members(text) {
  const found = new Map();
  if (!text.startsWith("{")) return found;
  let [depth, previous, key, start] = [0, "", undefined, 0];
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (depth === 1 && token === ":") [key, start] = [unquote(previous), index + 1];
    if (depth === 1 && (token === "," || token === "}") && key !== undefined) {
      found.set(key, text.slice(start, index).trim());
      key = undefined;
    }
    depth += opens(token) - closes(token);
    previous = token;
  }
  return key === undefined ? found : found.set(key, text.slice(start));
}

/** The text of a string, even a cut one. Any other value stays as it is. */
export function unquote(source = "") {
  if (!source.startsWith('"')) return source;
  try {
    return JSON.parse(source);
  } catch {
    return source.slice(1);
  }
}

/** Indented, with keys and literals marked for colour. */
export function pretty(text) {
  const block = element("pre");
  const tokens = text.match(TOKEN) ?? [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, MAX_INDENT)))}`;
  tokens.forEach((token, index) => {
    const [before, after] = [tokens[index - 1], tokens[index + 1]];
    depth += opens(token) - closes(token);
    if (opens(token)) block.append(closes(after) ? token : token + newLine());
    else if (closes(token)) block.append(opens(before) ? token : newLine() + token);
    else if (token === ",") block.append(token + newLine());
    else if (token === ":") block.append(": ");
    else block.append(element("span", after === ":" ? "key" : token.startsWith('"') ? "string" : "literal", token));
  });
  return block;
}
