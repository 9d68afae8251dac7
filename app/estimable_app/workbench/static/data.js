// The data in use: a file or an example, stored on the server for an hour.

import { call, get } from "./api.js";
import { control } from "./controls.js";
import { byId, counted, element, firstOf } from "./dom.js";
import { MOST_COLUMNS } from "./form.js";
import { table } from "./tables.js";

const EXPIRES_IN_SECONDS = 3600;
const PREVIEW_ROWS = 6;
const PREVIEW_LEVELS = 6;

/** Stores `{file, read}` or `{inline}`, and returns it with what the service found. */
export async function store({ file, read, inline }, signal) {
  const options = { expires_in: EXPIRES_IN_SECONDS, read };
  let content;
  if (file) {
    const body = new FormData();
    body.append("request", JSON.stringify(options));
    body.append("data", file);
    content = { body };
  } else {
    const headers = { "Content-Type": "application/json" };
    content = { headers, body: JSON.stringify({ ...options, data: inline }) };
  }
  const response = await call("v1/datasets", { method: "POST", signal, ...content });
  return { file, read, inline, stored: await response.json() };
}

export function discard({ stored }) {
  // If this fails, the data set still expires.
  call(`v1/datasets/${stored.id}`, { method: "DELETE" }).catch(() => {});
}

export async function showData({ file, stored }, signal) {
  byId("file-name").textContent = file?.name ?? "Example data";
  const size = [counted(stored.rows, "row"), counted(stored.n_columns, "column")];
  byId("file-facts").textContent = size.join(", ");
  const { rows } = await get(`v1/datasets/${stored.id}/rows?limit=${PREVIEW_ROWS}`, signal);
  const tables = firstOf(stored.columns, MOST_COLUMNS, "column", (columns) => [
    table("Columns", [
      { heading: "Column", cells: columns.map((column) => column.name) },
      { heading: "Type", cells: columns.map((column) => column.type) },
      {
        heading: "Missing",
        cells: columns.map((column) => String(column.missing ?? "")),
        isNumeric: true,
      },
      { heading: "Levels", cells: columns.map(levelsOf) },
    ]),
    table(
      "First rows",
      columns.map(({ name, type }) => ({
        heading: name,
        cells: rows.map((row) => String(row[name] ?? "")),
        isNumeric: type === "number",
      })),
    ),
  ]);
  byId("preview-tables").replaceChildren(...tables);
}

function levelsOf({ levels, n_levels, problem }) {
  if (!levels) return problem ?? (n_levels ? counted(n_levels, "level") : "");
  const rest = levels.length - PREVIEW_LEVELS;
  return levels.slice(0, PREVIEW_LEVELS).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

/** Offers the `read` options, with those that were used as their placeholders. */
export function showReading(fields, { read, stored }, reload) {
  const controls = fields
    .filter(({ name }) => name !== "sheet" || stored?.sheets.length)
    .map((field) => {
      // The usual decimal mark must stay a choice: it settles the columns that leave it open.
      const isChosen = read[field.name] || field.name === "decimal";
      const own = { ...field, preset: isChosen ? undefined : stored?.read[field.name] };
      const made = control(
        own,
        `read-${field.name}`,
        field.name === "sheet" ? stored.sheets : undefined,
      );
      if (field.name in read) made.set(read[field.name]);
      return [field.name, made];
    });
  const onclick = () => {
    const options = controls.map(([name, { get }]) => [name, get()]);
    reload(Object.fromEntries(options.filter(([, value]) => value !== undefined)));
  };
  const again = element("button", { type: "button", onclick }, "Read again");
  byId("read-fields").replaceChildren(...controls.map(([, { node }]) => node), again);
}

export function onFile(use) {
  byId("choose").onclick = () => byId("file").click();
  byId("file").onchange = ({ target }) => {
    if (target.files.length) use(target.files[0]);
    target.value = ""; // so that the same file can be chosen again once it is corrected
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      byId("drop").classList.toggle("awaiting", type === "dragover");
      if (type === "drop") use(event.dataTransfer.files[0]);
    });
  }
}
