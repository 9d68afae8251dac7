import { element, firstOf, inWords } from "./dom.js";
import { readable } from "./figures.js";

const MOST_ROWS = 500;
const HEADINGS = {
  p_value: "p",
  std_error: "SE",
  conf_low: "CI low",
  conf_high: "CI high",
  sum_sq: "SS",
  mean_sq: "MS",
  eta_sq: "η²",
  partial_eta_sq: "partial η²",
  omega_sq: "ω²",
  r_squared: "R²",
  adj_r_squared: "adjusted R²",
  ...Object.fromEntries(
    ["sd", "cv", "aic", "bic", "iqr"].map((name) => [name, name.toUpperCase()]),
  ),
};

/** A table of `{heading, meaning, cells, isNumeric}` columns. It scrolls sideways, by keyboard too. */
export function table(title, columns, description) {
  const kind = ({ isNumeric }) => (isNumeric ? "number" : "");
  const heads = columns.map((column) =>
    element(
      "th",
      { scope: "col", className: kind(column), title: column.meaning ?? "" },
      column.heading,
    ),
  );
  const rows = (columns[0]?.cells ?? []).map((_, i) =>
    element(
      "tr",
      {},
      columns.map((column) => element("td", { className: kind(column) }, column.cells[i])),
    ),
  );
  const grid = element(
    "table",
    {},
    element("thead", {}, element("tr", {}, heads)),
    element("tbody", {}, rows),
  );
  return element(
    "div",
    { className: "table" },
    element("h4", {}, title, " ", description && element("span", {}, description)),
    element("div", { className: "scroll", tabIndex: 0, role: "region", ariaLabel: title }, grid),
  );
}

/** A table of a result, without its empty columns. */
export function resultTable(name, allRows, { description, meaning }) {
  return firstOf(allRows, MOST_ROWS, "row", (rows) => {
    const filled = Object.keys(rows[0]).filter((key) => rows.some((row) => row[key] !== null));
    const columns = filled.map((key) => {
      const values = rows.map((row) => row[key]);
      const isNumeric = values.some((value) => typeof value === "number");
      const cells = isNumeric ? readable(key, values) : values.map((value) => String(value ?? ""));
      return {
        heading: HEADINGS[key] ?? key.replaceAll("_", " "),
        meaning: meaning(key),
        cells,
        isNumeric,
      };
    });
    return table(name === "anova" ? "ANOVA" : inWords(name), columns, description);
  });
}
