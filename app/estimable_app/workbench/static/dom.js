export const byId = (id) => document.getElementById(id);

/** An element. Strings among the children become text nodes, so they are never read as markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

export const hint = (text) => element("p", { className: "hint" }, text);

/** `split_by` as "Split by". */
export const inWords = (name) => name[0].toUpperCase() + name.slice(1).replaceAll(/[_-]/g, " ");

export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** The first `most` items as elements, and a line that owns up to the rest. */
export function firstOf(items, most, noun, show) {
  const rest = items.length > most && hint(`The first ${most} of ${counted(items.length, noun)}.`);
  return [show(items.slice(0, most)), rest].flat().filter(Boolean);
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
