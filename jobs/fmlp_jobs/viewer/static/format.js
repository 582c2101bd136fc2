// Numbers and names as they are displayed.

const countFormat = new Intl.NumberFormat("en-US");

export const formatCount = (count) => countFormat.format(count);

export const formatName = (name) => name.replaceAll("_", " ");

export function capitalizeText(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** Format a cell of any type. A fraction has three decimals, or fewer if it is large, or more if it is very small. */
export function formatValue(value) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  if (Math.abs(value) >= 10) return value.toFixed(1);
  return Math.abs(value) >= 0.01 ? value.toFixed(3) : value.toPrecision(2);
}
