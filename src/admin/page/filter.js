// The tail's filter. It judges the rows that the page holds as the gateway's `tail/search.rs` judges new ones.

import { members, unquote } from "./json.js";
import { layers } from "./raw.js";

const escape = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

export class Filter {
  #pattern;

  constructor(kind, topic, text) {
    Object.assign(this, { kind, topic });
    this.query = new URLSearchParams(Object.entries({ kind, topic, text }).filter(([, value]) => value)).toString();
    // White space beside punctuation is ignored, so text that was copied from an opened record is found.
    const tokens = text.split(/([{}[\],:])/).map((token) => token.trim());
    this.#pattern = new RegExp(tokens.filter(Boolean).map(escape).join("\\s*"));
  }

  async matches(item) {
    if ((this.kind && item.kind !== this.kind) || (this.topic && item.topic !== this.topic)) return false;
    if (this.#pattern.test(item.text)) return true;
    if (item.kind !== "rejected") return false;
    const inputs = await layers(unquote(members(item.text).get("raw")), item.is_cut);
    return inputs.some(([, text]) => this.#pattern.test(text));
  }
}
