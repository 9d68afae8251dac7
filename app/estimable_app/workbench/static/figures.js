// How many digits a reader is shown. A column shares its decimals, so that they line up.

const DIGITS = 4;
const MOST_DECIMALS = 7;
const SMALL_P = 0.0001;
const ROUNDING_NOISE = 1e-12;

const isPValue = (column) => /^p_|_p$|_p_value$/.test(column);

/** A column's numbers as text, and its nulls as nothing. */
export function readable(column, values) {
  const figure = isPValue(column) ? pValue : sharedFormat(values.filter((value) => value !== null));
  return values.map((value) => (value === null ? "" : figure(value).replaceAll("-", "−")));
}

function pValue(p) {
  if (p === 0) return "<1e-300";
  return p < SMALL_P ? p.toExponential(1) : p.toFixed(4);
}

function sharedFormat(values) {
  const sizes = values.map(Math.abs).sort((a, b) => a - b);
  const noise = ROUNDING_NOISE * sizes.at(-1);
  const clear = sizes.filter((size) => size > noise);
  const spread = Math.max(...values) - Math.min(...values);
  // Values far from zero get the digits that tell them apart.
  const typical = Math.min(clear[clear.length >> 1], spread > noise ? 100 * spread : Infinity);
  const needed = Math.max(DIGITS - 1 - Math.floor(Math.log10(typical)), 0);
  const decimals = values.every(Number.isInteger) ? 0 : needed;
  if (sizes.at(-1) >= 1e15 || decimals > MOST_DECIMALS) {
    return (value) => (value ? value.toExponential(DIGITS - 1) : "0");
  }
  const places = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  const plain = new Intl.NumberFormat("en", { ...places, signDisplay: "negative" });
  const isLost = (value) => !Number.isInteger(value) && Math.abs(value) < 10 ** (1 - decimals);
  return (value) => (isLost(value) ? value.toPrecision(2) : plain.format(value));
}
