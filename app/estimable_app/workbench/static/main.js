// The page's state, and what each button does to it.

import { Refusal, analyse, call, get, hasKey } from "./api.js";
import { Catalog } from "./catalog.js";
import { discard, onFile, showData, showReading, store } from "./data.js";
import { byId, inWords, save } from "./dom.js";
import { Form } from "./form.js";
import { loadVega } from "./plots.js";
import { showResult } from "./results.js";
import { asCurl, asPython } from "./snippets.js";
import { perform } from "./tasks.js";

const GUIDED = "report";
const TITLES = {
  report: "Guided report",
  anova: "ANOVA",
  posthoc: "Post-hoc tests",
  "t-test": "t test",
  select: "Stepwise selection",
  compare: "Compare models",
};

const openapi = await get("openapi.json").catch((error) => {
  byId("request-error").textContent = `${error.message} Reload the page to try again.`;
  throw error;
});
const catalog = new Catalog(openapi);
const form = new Form(catalog);
const readFields = catalog.fields(catalog.schemas.ReadOptions);
let data;
let shown;

const titleOf = (name) => TITLES[name] ?? inWords(name);
const chosen = () => catalog.analyses.get(byId("analysis").value);
const columns = () => data?.stored.columns ?? [];
const complain = (error) => form.complain(error);

function showAnalysis(values = form.shared()) {
  const analysis = chosen();
  byId("purpose").textContent = analysis.purpose;
  byId("data-step").hidden = !analysis.takesData;
  form.show(analysis, columns(), { ...guessedResponse(), ...values });
  form.clearErrors();
}

function guessedResponse() {
  const last = columns().findLast((column) => column.type === "number");
  return last && { response: last.name };
}

async function useData(source, signal) {
  const loaded = await store(source, signal);
  await showData(loaded, signal);
  if (data) discard(data);
  data = loaded;
  byId("data-error").textContent = "";
  byId("welcome").hidden = byId("result").hidden = true;
  Object.assign(byId("preview"), { hidden: false, open: true });
  offerReading(data);
}

function offerReading(source) {
  byId("reading").hidden = !source.file;
  if (source.file) showReading(readFields, source, (read) => useFile(source.file, read));
}

function useFile(file, read = {}) {
  async function work({ signal }) {
    const values = data?.inline ? {} : form.shared();
    await useData({ file, read }, signal);
    if (!chosen().takesData) byId("analysis").value = GUIDED;
    showAnalysis(values);
  }
  perform("Reading the file", work, (error) => {
    byId("data-step").hidden = false;
    byId("data-error").textContent = `${file.name}: ${error.message}`;
    offerReading({ file, read });
  });
}

async function tryExample(task) {
  const analysis = chosen();
  const { data: inline, ...values } = analysis.example;
  if (inline) await useData({ inline }, task.signal);
  form.fill(analysis, columns(), analysis.name === GUIDED ? everyColumn() : values);
  await run(task);
}

/** A model of all the columns, which shows how the form is used. */
function everyColumn() {
  const { response } = guessedResponse();
  const named = (test) =>
    columns()
      .filter(test)
      .map((column) => column.name);
  return {
    response,
    factors: named(({ type }) => type !== "number"),
    covariates: named(({ type, name }) => type === "number" && name !== response),
  };
}

/** The analysis, its fields and its data, as the form now has them. */
function question() {
  const analysis = chosen();
  form.clearErrors();
  if (analysis.takesData && !data)
    throw new Refusal({ detail: "Choose a file first, or try an example." });
  return { analysis, fields: form.request(), source: analysis.takesData ? data : undefined };
}

async function ask({ analysis, fields, source }, format, task) {
  const send = () => {
    const request = { plots: true, ...fields, data: source && { dataset: source.stored.id } };
    return analyse(`${analysis.path}?format=${format}`, request, task);
  };
  try {
    return await send();
  } catch (error) {
    if (error.code !== "not_found" || !source) throw error;
    Object.assign(source, await store(source, task.signal)); // the stored copy has expired
    return send();
  }
}

async function run(task) {
  const asked = question();
  loadVega().catch(() => {}); // an early start; each plot reports a failure
  const { response, kept } = await ask(asked, "json", task);
  const result = await response.json();
  task.signal.throwIfAborted();
  showResult(result, titleOf(asked.analysis.name), catalog);
  shown = { ...asked, kept };
  byId("welcome").hidden = true;
  byId("result").hidden = byId("preview").open = false;
  markStale();
  byId("result-heading").focus({ preventScroll: true });
  byId("output").scrollTop = 0;
  byId("output").scrollIntoView();
}

function markStale() {
  if (!shown) return;
  const { overrides, ...values } = form.values();
  const isSame = JSON.stringify({ ...values, ...overrides }) === JSON.stringify(shown.fields);
  byId("stale").hidden = isSame && shown.analysis === chosen();
}

async function download(format, task) {
  const { analysis, kept } = shown;
  const response = kept
    ? await call(`${kept}?format=${format}`, { signal: task.signal })
    : (await ask(shown, format, task)).response;
  save(await response.blob(), `${analysis.name}.${format}`);
}

async function copy(asCode) {
  const { analysis, fields, source } = question();
  const read = Object.keys(source?.read ?? {}).length && { read: source.read };
  const code = asCode({
    url: new URL(analysis.path, location).href,
    request: { ...fields, ...read, ...(source?.inline && { data: source.inline }) },
    fileName: source?.file?.name,
    needsKey: hasKey(),
  });
  try {
    await navigator.clipboard.writeText(code);
    byId("status").textContent = source?.file ? "Copied. Run it in the file's folder." : "Copied.";
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP, other than localhost.
    byId("code").value = code;
    byId("code-dialog").showModal();
    byId("code").select();
  }
}

const names = [...catalog.analyses.keys()].sort((a, b) => titleOf(a).localeCompare(titleOf(b)));
byId("analysis").append(
  ...[...new Set([GUIDED, ...names])].map((name) => new Option(titleOf(name), name)),
);
showAnalysis();

onFile(useFile);
byId("analysis").onchange = () => showAnalysis();
byId("example").onclick = () => perform("Running the example", tryExample, complain);
byId("request").onchange = markStale;
byId("request").onsubmit = (event) => {
  event.preventDefault();
  perform("Running", run, complain);
};
byId("copy-curl").onclick = () => copy(asCurl).catch(complain);
byId("copy-python").onclick = () => copy(asPython).catch(complain);
for (const button of document.querySelectorAll("[data-format]")) {
  button.onclick = () =>
    perform("Preparing the file", (task) => download(button.dataset.format, task), complain);
}
