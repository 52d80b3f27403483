// Builds and updates elements. Strings only ever become text nodes, so no client's text is read as markup.

export const find = (selector) => document.querySelector(selector);

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Leaves an unchanged text alone, so that a selection in it lasts. `tone` is "good", "warn", "bad" or "quiet". */
export function write(target, text, tone = "") {
  if (target.textContent !== text) target.textContent = text;
  target.dataset.tone = tone;
}

/** Makes the children of `parent` one for each key, in order, and returns them. Those that stay keep the focus. */
export function arrange(parent, keys, make) {
  const old = new Map([...parent.children].map((child) => [child.key, child]));
  const wanted = new Set(keys);
  for (const [key, child] of old) if (!wanted.has(key)) child.remove();
  let next = parent.firstElementChild;
  return keys.map((key) => {
    const child = old.get(key) ?? Object.assign(make(key), { key });
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    return child;
  });
}
