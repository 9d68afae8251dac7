// Calls to the service: its key, its refusals and its jobs.

import { byId } from "./dom.js";

const KEY = "estimable-key";
const POLL_MILLISECONDS = 500;

/** A problem document of the service, or one of the same shape. */
export class Refusal extends Error {
  constructor({ code, detail, errors = [] }) {
    super(detail);
    Object.assign(this, { code, errors });
  }
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

export async function call(path, { headers, ...options } = {}) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const authorization = key && { Authorization: `Bearer ${key}` };
    const response = await fetch(path, { ...options, headers: { ...headers, ...authorization } });
    if (response.ok) return response;
    if (response.status === 401 && (await askForKey())) continue;
    const detail = `The server answered with status ${response.status}.`;
    throw new Refusal({ detail, ...(await response.json().catch(() => ({}))) });
  }
}

export const get = async (path, signal) => (await call(path, { signal })).json();

/** The answer to an analysis, and for a job the path at which its result stays. */
export async function analyse(path, request, { signal, report }) {
  const headers = { "Content-Type": "application/json", Prefer: "wait=1" };
  const body = JSON.stringify(request);
  signal.throwIfAborted();
  // Not aborted midway: a job might start whose id never arrives, and could not be cancelled.
  const response = await call(path, { method: "POST", headers, body });
  if (response.status !== 202) {
    signal.throwIfAborted();
    return { response };
  }
  let job = await response.json();
  const jobPath = `v1/jobs/${job.id}`;
  try {
    while (job.status === "queued" || job.status === "running") {
      report(job.status === "queued" ? "Waiting in the queue" : "Running", job.progress);
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      job = await get(jobPath, signal);
    }
  } catch (error) {
    if (signal.aborted) await call(`${jobPath}/cancel`, { method: "POST" });
    throw error;
  }
  const kept = `${jobPath}/result`;
  return { response: await call(kept + new URL(path, location).search, { signal }), kept };
}

function askForKey() {
  const dialog = byId("key-dialog");
  byId("key-error").textContent = hasKey() ? "The server refused that key." : "";
  sessionStorage.removeItem(KEY);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (dialog.returnValue) sessionStorage.setItem(KEY, byId("key").value.trim());
      byId("key").value = "";
      resolve(hasKey());
    };
  });
}
