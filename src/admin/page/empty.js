// What the tail says before the first beacon: where this gateway takes one.

import { find, write } from "./dom.js";

const quote = (word) => (/^[\w:/.@%+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** A listener on every address is reached by the name that this page was. */
const reachable = (origin) => origin.replace(/\/\/(0\.0\.0\.0|\[::\]):/, `//${location.hostname}:`);

export function showEntrance({ listen, pixel }) {
  const origins = listen.map(reachable);
  write(find("#origins"), origins.join(", "));
  find("#example").hidden = !pixel;
  if (!pixel) return;
  const host = pixel.host ? ` -H ${quote(`Host: ${pixel.host}`)}` : "";
  const url = quote(origins[0] + encodeURI(pixel.path));
  write(find("#example"), `curl -G ${url}${host} --data-urlencode 'd={"evt":"hello"}' -o /dev/null`);
}
