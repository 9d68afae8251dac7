// The fields of the chosen analysis, and the request that they make.

import { Refusal } from "./api.js";
import { control } from "./controls.js";
import { byId } from "./dom.js";

export const MOST_COLUMNS = 500;

const MODEL = ["response", "formula", "factors", "covariates"];
const NOT_ASKED = ["data", "read", "plots"];
const TAKE_COLUMNS = [
  ...["response", "responses", "factors", "covariates", "weights", "trials", "split_by"],
  ...["of", "by", "subject", "within", "group", "paired_with", "given", "clusters", "nesting"],
  ...["rows", "columns", "concentration"],
];
/** Refusals of the data that one field settles. */
const SETTLED_BY = {
  invalid_formula: "formula",
  unknown_column: "formula",
  ambiguous_variable: "factors",
  ambiguous_missing: "missing",
  censored_values: "censored",
};
const OVERRIDES = {
  name: "overrides",
  label: "Further JSON",
  forms: [{ type: "object" }],
  description: 'Replaces fields above, as in {"factors": {"dose": {"reference": 0}}}.',
};

const only = (values, keeps) =>
  Object.fromEntries(Object.entries(values ?? {}).filter(([name]) => keeps(name)));

const faultIn = (name, detail) =>
  new Refusal({ detail, errors: [{ pointer: `/${name}`, detail }] });

export class Form {
  controls = new Map();
  /** Values that this analysis has no field for, kept for the next one that has. */
  resting = {};

  constructor(catalog) {
    this.common = catalog.analyses.get("regression").fields.map((field) => field.name);
    this.mode = byId("request").elements.mode;
    byId("settings").onchange = () => this.adapt();
  }

  /** Asks for the fields of an analysis, starting from `values`. Returns those it cannot hold. */
  show(analysis, columns, { overrides, ...values }) {
    const names = columns.slice(0, MOST_COLUMNS).map((column) => column.name);
    const asked = analysis.fields.filter((field) => !NOT_ASKED.includes(field.name));
    const has = (name) => asked.some((field) => field.name === name);
    this.wordy = columns.filter(({ levels }) => levels?.every(isNaN)).map(({ name }) => name);
    this.hasModes = has("formula") && has("response");
    const rank = ({ name }) => (MODEL.includes(name) ? MODEL.indexOf(name) : MODEL.length);
    const [main, more] = [[], []];
    this.controls.clear();
    for (const field of [...asked.toSorted((a, b) => rank(a) - rank(b)), OVERRIDES]) {
      const offered = analysis.takesData && TAKE_COLUMNS.includes(field.name) ? names : undefined;
      const made = control(field, `field-${field.name}`, offered);
      this.controls.set(field.name, made);
      (this.isMain(field) ? main : more).push(made.node);
    }
    byId("fields").replaceChildren(...main);
    byId("more-fields").replaceChildren(...more);
    byId("settings").hidden = analysis.takesData && !columns.length;
    this.mode.value = values.formula ? "formula" : "columns";
    const left = Object.entries(values).filter(
      ([name, value]) => !this.controls.get(name)?.set(value),
    );
    const lacks = (name) => !has(name);
    this.resting = { ...only(values, lacks), overrides: only(overrides, lacks) };
    this.override(only(overrides, has));
    this.adapt();
    this.reveal();
    return Object.fromEntries(left);
  }

  override(values) {
    if (Object.keys(values).length) this.controls.get(OVERRIDES.name).set(values);
  }

  /** No option may act unseen. */
  reveal() {
    const more = byId("more-fields");
    const isMore = (name) => more.contains(this.controls.get(name).node);
    more.parentElement.open ||= Object.keys(this.values()).some(isMore);
  }

  /** As `show`, but nothing of `values` is lost. */
  fill(analysis, columns, values) {
    this.override(this.show(analysis, columns, values));
    this.reveal();
  }

  isMain({ name, required, forms }) {
    if (required || name === "response") return true;
    if (MODEL.includes(name)) return this.hasModes;
    const nests = forms.every(
      (form) => form.type === "object" || form.items?.oneOf || form.items?.anyOf,
    );
    return !nests && !this.common.includes(name);
  }

  /** What carries over to another analysis: the fields that mean the same everywhere. */
  shared() {
    const isShared = (name) => this.common.includes(name) && name !== "tables";
    const values = this.values();
    const overrides = { ...this.resting.overrides, ...only(values.overrides, isShared) };
    return { ...only({ ...this.resting, ...values }, isShared), overrides };
  }

  /** Shows what suits the way in which the model is given, and the roles already taken. */
  adapt() {
    byId("mode").hidden = !this.hasModes;
    if (!this.hasModes) return;
    const byFormula = this.mode.value === "formula";
    this.controls.get("formula").node.hidden = !byFormula;
    this.controls.get("response").node.hidden = byFormula;
    const { response, factors = [], covariates = [] } = this.values();
    const narrow = (name, fits) =>
      this.controls.get(name)?.narrow((column) => column !== response && fits(column));
    narrow("factors", (column) => !covariates.includes(column));
    narrow("covariates", (column) => !factors.includes(column) && !this.wordy.includes(column));
    for (const name of ["of", "by"])
      narrow(name, (column) => byFormula || factors.includes(column));
    byId("field-response-hint").textContent = "";
    byId("field-factors-hint").textContent = byFormula
      ? "Needed only for numbers that are group codes."
      : "The columns that hold groups. All are crossed.";
    byId("field-covariates-hint").textContent = byFormula
      ? "Needed only for slopes with few distinct values."
      : "Numeric columns that enter as slopes.";
  }

  values() {
    const entries = [...this.controls]
      .filter(([, { node }]) => !node.hidden)
      .map(([name, { get }]) => [name, get()]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }

  request() {
    const { overrides = {}, ...values } = this.values();
    if (overrides?.constructor !== Object)
      throw faultIn("overrides", "This must be a JSON object, with its names in double quotes.");
    const doubtful = Object.keys(values).find((name) => this.controls.get(name).isDoubtful?.());
    if (doubtful) throw faultIn(doubtful, 'Write this as a JSON list, as in ["NA", -999].');
    return { ...values, ...overrides };
  }

  clearErrors() {
    for (const { complain } of this.controls.values()) complain("");
    byId("request-error").textContent = "";
  }

  /** Puts each fault beside its field, or else above the button. */
  complain({ code, message, errors }) {
    const faults = errors?.length ? errors : [{ pointer: "", detail: message }];
    const messages = new Map();
    for (const { pointer, detail } of faults) {
      const [, name = SETTLED_BY[code], ...inner] = pointer.split("/");
      const own = this.controls.get(name);
      const place = own && !own.node.hidden ? own : undefined;
      const prefix = place ? inner.join("/") : pointer;
      messages.set(place, [
        ...(messages.get(place) ?? []),
        prefix ? `${prefix}: ${detail}` : detail,
      ]);
    }
    for (const [place, texts] of [...messages].reverse()) {
      if (place) place.complain(texts.join(" "));
      else byId("request-error").textContent = texts.join(" ");
    }
  }
}
