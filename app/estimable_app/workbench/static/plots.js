import { element } from "./dom.js";

// `ast` interprets expressions in place of eval, and the rest keeps Vega from adding style sheets:
// the page's Content-Security-Policy allows neither.
const OPTIONS = { ast: true, renderer: "svg", actions: false, defaultStyle: false, tooltip: false };

export const loadVega = () => import("./vega.js");

/** A figure that draws its Vega-Lite specification once Vega has loaded. */
export function plot(name, specification, hasCaption) {
  const drawing = element("div");
  const figure = element(
    "figure",
    { ariaBusy: "true" },
    hasCaption && element("figcaption", {}, name),
    drawing,
  );
  figure.dataset.plot = name;
  loadVega()
    .then(() => window.vegaEmbed(drawing, specification, OPTIONS))
    .then(({ finalize }) => finalize())
    .catch((error) => {
      drawing.replaceChildren(
        element("p", { className: "error" }, `This plot failed: ${error.message}`),
      );
    })
    .finally(() => (figure.ariaBusy = null));
  return figure;
}
