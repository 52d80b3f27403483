// Makes a rejected record's `raw` readable.

import { bytes as size } from "./format.js";

const MAX_INFLATED = 64 * 1024;
/** Gzip is fed in pieces this small, so that a bomb inflates little at a time and damage loses little before it. */
const PIECE = 64;

const toBytes = (binary) => Uint8Array.from(binary, (character) => character.charCodeAt(0));
const escape = (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, "0")}`;

/** Control characters are shown as \xNN, and so is all but ASCII when the bytes are not UTF-8. */
function legible(bytes, isCut) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream: isCut });
    return text.replace(/(?![\n\t])\p{Cc}/gu, escape);
  } catch {
    return Array.from(bytes, (byte) => String.fromCharCode(byte)).join("").replace(/[^\n\t -~]/g, escape);
  }
}

async function gunzip(bytes) {
  let offset = 0;
  const pull = (pieces) => (offset < bytes.length ? pieces.enqueue(bytes.slice(offset, (offset += PIECE))) : pieces.close());
  const reader = new ReadableStream({ pull }).pipeThrough(new DecompressionStream("gzip")).getReader();
  const inflated = new Uint8Array(MAX_INFLATED);
  let length = 0;
  const result = (note) => ({ bytes: inflated.subarray(0, length), note });
  try {
    for (let read; !(read = await reader.read()).done; ) {
      const fitting = read.value.subarray(0, MAX_INFLATED - length);
      inflated.set(fitting, length);
      length += fitting.length;
      if (fitting.length < read.value.length) {
        await reader.cancel();
        return result("the start only");
      }
    }
    return result("");
  } catch {
    return result("as far as it could be read");
  }
}

/** The input as [title, text], once for each layer that comes off it. */
export async function layers(base64, isCut) {
  let bytes;
  try {
    bytes = toBytes(atob(base64.slice(0, base64.length - (base64.length % 4))));
  } catch {
    // A script's own record may use the name for something else.
    return [];
  }
  const found = [];
  const add = (name, note) => found.unshift([[name, size(bytes.length), note].filter(Boolean).join(" · "), legible(bytes, isCut)]);
  add("As received", isCut && "the start only");
  if (bytes[0] === 0x1f && bytes[1] === 0x8b) {
    const inflated = await gunzip(bytes);
    [bytes, isCut] = [inflated.bytes, Boolean(inflated.note)];
    add("Gunzipped", inflated.note);
  }
  const binary = Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
  if (/^[^{[]*%[57]B/i.test(binary)) {
    bytes = toBytes(binary.replaceAll("+", " ").replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16))));
    add("Percent-decoded");
  }
  return found;
}
