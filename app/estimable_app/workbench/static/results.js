// A result as sentences, notes, plots and tables.

import { byId, element, firstOf } from "./dom.js";
import { plot } from "./plots.js";
import { resultTable } from "./tables.js";

const MOST_LINES = 200;
const MOST_PLOTS = 60;
const MOST_SECTIONS = 200;
const OPEN_SECTIONS = 12;

export function showResult(result, title, catalog) {
  const { request } = result.provenance;
  const isSplit = Boolean(request.split_by?.length || request.responses?.length);
  const isShown = ([name, rows]) =>
    rows.length && (!["contents", "levels"].includes(name) || request.tables?.includes(name));

  function body({ analysis, notes, plots, tables, error }) {
    const figures = firstOf(Object.entries(plots), MOST_PLOTS, "plot", (shown) =>
      element(
        "div",
        { className: "plots" },
        shown.map(([name, own]) => plot(name, own, isSplit)),
      ),
    );
    const grids = Object.entries(tables)
      .filter(isShown)
      .flatMap(([name, rows]) => resultTable(name, rows, catalog.glossary(analysis, name)));
    const refusal = error
      ? [element("p", { className: "error" }, `Not answered. ${error.detail}`)]
      : [];
    return [...refusal, ...lines("notes", "note", notes.map(noteLine)), ...figures, ...grids];
  }

  function section(own, position) {
    const heading = own.split === null ? own.title : `${own.split}: ${own.title}`;
    const card = element(
      "details",
      { className: "card" },
      element("summary", {}, element("h3", {}, heading)),
    );
    card.addEventListener("toggle", () => card.append(...body(own)), { once: true });
    card.open = position < OPEN_SECTIONS;
    return card;
  }

  const { summary = [], sections = [] } = result;
  const lead = [
    summary.length && element("h3", {}, "Summary"),
    ...lines("summary", "sentence", summary),
  ];
  byId("result-analysis").textContent = title;
  byId("result-heading").textContent = subjectOf(request) || title;
  byId("result-parts").replaceChildren(
    element("div", { className: "card" }, lead, body(result)),
    ...firstOf(sections, MOST_SECTIONS, "section", (shown) => shown.map(section)),
  );
}

function lines(className, noun, items) {
  if (!items.length) return [];
  const list = (shown) =>
    element(
      "ul",
      { className },
      shown.map((item) => element("li", {}, item)),
    );
  return firstOf(items, MOST_LINES, noun, list);
}

function noteLine({ split, message, code }) {
  return [split && element("b", {}, `${split}: `), message, " ", element("code", {}, code)];
}

function subjectOf({ formula, response, factors = [], covariates = [], columns = [] }) {
  const predictors = [Array.isArray(factors) ? factors : Object.keys(factors), covariates].flat();
  if (formula || !response) return formula ?? [columns].flat().join(", ");
  return predictors.length
    ? `${response} by ${new Intl.ListFormat("en-GB").format(predictors)}`
    : response;
}
