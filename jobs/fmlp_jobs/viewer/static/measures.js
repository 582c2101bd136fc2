// A lesion's measures against the distribution of the table, and its score.
import { getSharedJson } from "./api.js";
import { createElement, createSvgElement, setChildren } from "./dom.js";
import { capitalizeText, formatName, formatValue } from "./format.js";

const MAIN_MEASURES = [
  ...["fractal_dimension", "convexity", "solidity", "compactness", "area_fraction"],
  ...["asymmetry_score", "b_score", "color_count", "diameter_px"],
];
const HISTOGRAM_WIDTH = 100;
const HISTOGRAM_HEIGHT = 22;

let areAllMeasuresShown = false;

/** Return the percentage of the table's values that are below `value`, counting half of the equal ones. */
function computePercentile(value, percentiles) {
  const below = percentiles.filter((percentile) => percentile < value).length;
  const equal = percentiles.filter((percentile) => percentile === value).length;
  return Math.round((100 * (below + equal / 2)) / percentiles.length);
}

function createHistogram({ counts, range: [minimum, maximum] }, value, previousValue) {
  const barWidth = HISTOGRAM_WIDTH / counts.length;
  const maxCount = Math.max(...counts);
  const bars = counts.map(
    (count, index) =>
      `M${index * barWidth} ${HISTOGRAM_HEIGHT}h${barWidth}v${(-HISTOGRAM_HEIGHT * count) / maxCount}h${-barWidth}z`,
  );
  const createMarker = (markedValue, className) => {
    if (typeof markedValue !== "number") return null;
    const x = HISTOGRAM_WIDTH * Math.min(1, Math.max(0, (markedValue - minimum) / (maximum - minimum)));
    return createSvgElement("path", { class: className, d: `M${x} 0V${HISTOGRAM_HEIGHT}` });
  };
  return createSvgElement(
    "svg",
    {
      class: "histogram",
      viewBox: `0 0 ${HISTOGRAM_WIDTH} ${HISTOGRAM_HEIGHT}`,
      preserveAspectRatio: "none",
      "aria-hidden": true,
    },
    createSvgElement("path", { class: "bars", d: bars.join("") }),
    createMarker(previousValue, "previous-marker"),
    createMarker(value, "marker"),
  );
}

function createMeasureRow({ name, description }, value, previousValue, distribution) {
  const isChanged = previousValue !== undefined && formatValue(previousValue) !== formatValue(value);
  const hasPercentile = distribution && value !== null;
  return createElement(
    "tr",
    { "data-measure": name },
    createElement("th", { scope: "row", title: `${name}: ${description}` }, formatName(name)),
    createElement(
      "td",
      { class: isChanged ? "value changed" : "value" },
      isChanged && createElement("s", {}, formatValue(previousValue)),
      createElement("span", {}, formatValue(value)),
    ),
    createElement("td", {}, distribution && createHistogram(distribution, value, isChanged ? previousValue : null)),
    createElement(
      "td",
      { class: "percentile" },
      hasPercentile && `${computePercentile(value, distribution.percentiles)}%`,
    ),
  );
}

function createMeasureTable(measures, values, previousValues, distributions) {
  const createRows = (columns) =>
    columns.map((column) =>
      createMeasureRow(column, values[column.name], previousValues?.[column.name], distributions[column.name]),
    );
  const shownMeasures = measures.filter(({ name }) => values[name] !== null || name in distributions);
  const mainMeasures = MAIN_MEASURES.flatMap((name) => shownMeasures.filter((column) => column.name === name));
  const otherMeasures = shownMeasures.filter((column) => !mainMeasures.includes(column));
  const details = createElement(
    "details",
    { toggle: () => (areAllMeasuresShown = details.open) },
    createElement("summary", {}, `${otherMeasures.length} more measures`),
    createElement("table", { class: "measures" }, createRows(otherMeasures)),
  );
  details.open = areAllMeasuresShown;
  return [
    createElement("h2", {}, "Measures", createElement("span", {}, "Percentile among all lesions")),
    createElement("table", { class: "measures" }, createRows(mainMeasures)),
    details,
  ];
}

const latestValues = new WeakMap();

/** Render the measures in `values`, or nothing if it is null. Those that differ from `previousValues` show both. */
export async function renderMeasures(container, values, previousValues) {
  latestValues.set(container, values);
  container.hidden = !values;
  if (!values) return;
  const measures = (await getSharedJson("columns")).filter((column) => column.group === "Measures");
  const render = (distributions) => {
    if (latestValues.get(container) !== values) return;
    setChildren(container, createMeasureTable(measures, values, previousValues, distributions));
  };
  // On a large table the distributions take seconds at first, so the values do not wait for them.
  const distributions = getSharedJson("distributions");
  render(await Promise.race([distributions, {}]));
  render(await distributions);
}

function createScaleMark(className, start, end = start) {
  const mark = createElement("span", { class: className });
  mark.style.left = `${100 * start}%`;
  if (end > start) mark.style.width = `${100 * (end - start)}%`;
  return mark;
}

/** Return a section that shows a score and its interval on a scale from 0 to 1. */
export function createScore(title, score) {
  const { predicted_label: label, probability, lower, upper, uncertain, threshold } = score;
  const isNegative = threshold === null ? label === "regular" : probability < threshold;
  const notes = [uncertain && `leaning ${label}`, score.in_training_set && "in the training set"].filter(Boolean);
  return createElement(
    "section",
    { class: `score ${uncertain ? "uncertain" : isNegative ? "negative" : "positive"}` },
    createElement("h2", {}, title, createElement("span", {}, capitalizeText(notes.join(", ")))),
    createElement(
      "p",
      {},
      createElement("b", {}, uncertain ? "Uncertain" : capitalizeText(label)),
      createElement(
        "span",
        {},
        createElement("b", {}, probability.toFixed(2)),
        ` (${lower.toFixed(2)} to ${upper.toFixed(2)})`,
      ),
    ),
    createElement(
      "div",
      { class: "score-scale", "aria-hidden": true },
      createScaleMark("interval", lower, upper),
      threshold !== null && createScaleMark("threshold", threshold),
      createScaleMark("estimate", probability),
    ),
  );
}
