// One piece of work at a time, with its progress bar and cancel button.

import { byId } from "./dom.js";

let current;

byId("cancel").onclick = () => {
  current.abort();
  finish("Cancelled.");
};

/** Runs `work({signal, report})` in place of any earlier work, and passes its failure to `complain`. */
export async function perform(activity, work, complain) {
  current?.abort();
  const { signal } = (current = new AbortController());
  function report(text, progress) {
    if (signal.aborted) return;
    byId("activity").textContent = progress ? `${text}: ${Math.floor(100 * progress)}%` : text;
    if (progress) byId("progress").value = progress;
    else byId("progress").removeAttribute("value");
  }
  report(activity);
  byId("status").textContent = "";
  byId("working").hidden = false;
  try {
    await work({ signal, report });
  } catch (error) {
    if (!signal.aborted) complain(error);
  }
  if (!signal.aborted) finish("");
}

function finish(status) {
  if (document.activeElement === byId("cancel")) byId("run").focus();
  byId("working").hidden = true;
  byId("status").textContent = status;
}
