// Which composts differ? Requests and results are typed by the OpenAPI schema: `npm ci && npm start`.
// ESTIMABLE_URL names the service, and ESTIMABLE_KEY is its API key if it needs one.

import { writeFile } from "node:fs/promises";
import { setTimeout } from "node:timers/promises";
import createClient from "openapi-fetch";
import type { components, paths } from "./generated/api.js";

type Comparison = components["schemas"]["ComparisonsRow"];

const { ESTIMABLE_URL = "http://localhost:8000", ESTIMABLE_KEY } = process.env;
const client = createClient<paths>({
  baseUrl: ESTIMABLE_URL,
  headers: { Authorization: ESTIMABLE_KEY && `Bearer ${ESTIMABLE_KEY}` },
});

/** Any figure may be null, and a note then says why. */
function describe({ level_1, level_2, estimate, p_value }: Comparison): string {
  if (estimate === null || p_value === null) return `${level_1} and ${level_2} cannot be compared`;
  return `${level_1} - ${level_2} = ${estimate.toFixed(2)}, p = ${p_value.toPrecision(2)}`;
}

const model = {
  data: {
    columns: {
      compost: ["bark", "bark", "bark", "coir", "coir", "coir", "peat", "peat", "peat"],
      height: [13.2, 15.8, 14.4, 17.1, 18.6, 16.9, 19.4, 20.3, 18.8],
    },
  },
  formula: "height ~ compost",
};

const { data: report, error } = await client.POST("/v1/report", {
  body: {
    ...model,
    sections: [
      { analysis: "anova" },
      { analysis: "posthoc", of: "compost", methods: ["games_howell"] },
    ],
  },
});
if (error) throw new Error(`${error.code}: ${error.detail}`);
// The route can also answer with text, or with a job. This call asks for neither.
if (typeof report === "string" || !("sections" in report)) throw new Error("Expected a report.");

for (const section of report.sections) {
  // `analysis` tells the compiler which tables a section has.
  if (section.analysis === "posthoc")
    console.log(section.tables.comparisons.map(describe).join("\n"));
  for (const note of section.notes) console.log(`Note: ${note.message}`);
}

// Any analysis can run as a job. It has plots only if it is submitted with them.
const { data: accepted, error: refusal } = await client.POST("/v1/bootstrap", {
  params: { header: { Prefer: "respond-async" } },
  body: { ...model, of: "compost", plots: true },
});
if (refusal) throw new Error(`${refusal.code}: ${refusal.detail}`);
if (typeof accepted === "string" || !("id" in accepted)) throw new Error("Expected a job.");

const job = { params: { path: { id: accepted.id } } };
let status: string | undefined = accepted.status;
while (status === "queued" || status === "running") {
  await setTimeout(500);
  status = (await client.GET("/v1/jobs/{id}", job)).data?.status;
}
const { data: result, error: failure } = await client.GET("/v1/jobs/{id}/result", job);
if (failure) throw new Error(`${failure.code}: ${failure.detail}`);
if (typeof result === "string") throw new Error("Expected JSON.");

// A plot is a Vega-Lite specification. In a browser: `await embed("#plot", result.plots.intervals)`.
await writeFile("generated/intervals.vl.json", JSON.stringify(result.plots.intervals));
console.log("Saved generated/intervals.vl.json");
