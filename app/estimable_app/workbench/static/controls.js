// An input for any field of a request. Each has `get` (undefined: left out), and `set`, which
// tells whether the input can hold that value.

import { element, hint, inWords } from "./dom.js";

const choicesOf = (form) => form.enum ?? ("const" in form ? [form.const] : undefined);

/** A labelled input, with its hint and a place for its error. `names` are the values on offer. */
export function control(field, id, names) {
  const { input, ...access } = inputFor(field, names);
  const label = field.label ?? inWords(field.name);
  const offered =
    input.tagName === "INPUT" ? field.forms.flatMap((form) => choicesOf(form) ?? []) : [];
  const advice = offered.length
    ? `${field.description} Such as ${offered.join(", ")}.`
    : field.description;
  const help = Object.assign(hint(advice), { id: `${id}-hint` });
  const error = element("p", { className: "error", id: `${id}-error`, role: "alert" });
  const isGroup = input.tagName === "DIV";
  const node = isGroup
    ? element("fieldset", { className: "field", id }, element("legend", {}, label))
    : element("div", { className: "field" }, element("label", { htmlFor: id }, label));
  node.append(input, error, help);
  const target = isGroup ? node : Object.assign(input, { id });
  target.setAttribute("aria-describedby", `${error.id} ${help.id}`);

  function complain(message) {
    error.textContent = message;
    target.ariaInvalid = message ? "true" : null;
    if (!message) return;
    node.closest("details")?.setAttribute("open", "");
    (input.querySelector("input") ?? input).focus();
    node.scrollIntoView({ block: "center" });
  }
  return { node, complain, ...access };
}

function inputFor({ forms, preset, required }, names) {
  const list = forms.find((form) => form.type === "array");
  if (names) return list ? several(names) : one(names);
  if (list?.items?.enum) return several(list.items.enum, preset);
  if (forms.every((form) => form.type === "boolean")) return one([true, false], preset);
  if (forms.every(choicesOf)) return one(forms.flatMap(choicesOf), preset);
  return typed(forms, preset, required);
}

function one(choices, preset) {
  const values = choices.includes(preset) ? choices : [undefined, ...choices];
  const input = element(
    "select",
    {},
    values.map((value) => new Option(String(value ?? "—"))),
  );
  function set(value) {
    if (values.includes(value)) input.selectedIndex = values.indexOf(value);
    return values.includes(value);
  }
  set(preset);
  const chosen = () => values[input.selectedIndex];
  return { input, set, get: () => (chosen() === preset ? undefined : chosen()) };
}

/** The values keep the order in which they were ticked, since the order of factors matters. */
function several(choices, preset) {
  const ticked = new Set();
  const boxes = choices.map((choice) =>
    element("input", {
      type: "checkbox",
      oninput: ({ target }) => (target.checked ? ticked.add(choice) : ticked.delete(choice)),
    }),
  );
  function set(value) {
    const values = [value].flat();
    if (!values.every((own) => choices.includes(own))) return false;
    ticked.clear();
    values.forEach((own) => ticked.add(own));
    boxes.forEach((box, i) => (box.checked = ticked.has(choices[i])));
    return true;
  }
  set(preset ?? []);
  const chips = boxes.map((box, i) => element("label", {}, box, choices[i]));
  const input = element("div", { className: "chips" }, chips);
  /** Hides the choices that make no sense now, unless they are ticked. */
  function narrow(fits) {
    chips.forEach((chip, i) => (chip.hidden = !fits(choices[i]) && !ticked.has(choices[i])));
  }
  return { input, set, narrow, get: () => (ticked.size ? [...ticked] : undefined) };
}

/** Text, or else JSON. What is not JSON goes as text, and the service says what it expected. */
function typed(forms, preset, required) {
  const isText = forms.every((form) => form.type === "string");
  const takesText = forms.some((form) => form.type === "string" && !choicesOf(form));
  const takesList = forms.some((form) => form.type === "array");
  const nests = forms.every((form) => form.type === "array" || form.type === "object");
  const example = nests ? `JSON: ${forms[0].type === "array" ? "[…]" : "{…}"}` : "";
  const input = element(nests ? "textarea" : "input", {
    placeholder: String(preset ?? example),
    rows: required ? 4 : 1,
    spellcheck: false,
    autocapitalize: "off",
    autocomplete: "off",
  });
  function get() {
    if (isText) return input.value || undefined;
    const text = input.value.trim();
    try {
      const value = JSON.parse(text);
      // The level 1.10 may not be 1.1. Where it is, the service matches them by value.
      const isRespelled = typeof value === "number" && String(value) !== text;
      return isRespelled && takesText ? text : value;
    } catch {
      return text || undefined;
    }
  }
  /** As in -999,99: one value or two. */
  const isDoubtful = () => takesList && typeof get() === "string" && get().includes(",");
  function set(value) {
    input.value = isText ? value : JSON.stringify(value);
    return true;
  }
  return { input, get, set, isDoubtful };
}
