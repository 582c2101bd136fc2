// The grid's filter controls: the facets, the form for any column, and the chips of the active filters.
// A filter is a string such as "convexity<0.9", which query.py parses.
import { getJson, getSharedJson } from "./api.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { capitalizeText, formatCount, formatName, formatValue } from "./format.js";
import { FLAG_NAMES } from "./tiles.js";

const FILTER_PATTERN = /^([^<>=!~]+)(<=|>=|!=|[<>=~])(.*)$/s;
const OPERATOR_SYMBOLS = { "<": "<", "<=": "≤", ">": ">", ">=": "≥", "=": "=", "!=": "≠", "~": "contains" };
const OPERATORS_BY_KIND = { number: ["<", "<=", ">", ">=", "=", "!="], text: ["=", "!=", "~", "<", ">"], flag: ["="] };
const FACET_GROUPS = {
  Status: ["status"],
  Prediction: ["prediction"],
  "Your label": ["label"],
  Mask: [...FLAG_NAMES, "corrected", "excluded"],
};

export function formatColumnName(name) {
  return name.replace(/^metadata\./, "");
}

function formatFilter(filter) {
  const [, column, operator, value] = FILTER_PATTERN.exec(filter) ?? [];
  if (!column) return filter;
  const name = formatColumnName(column);
  if (value === "") return `${name} is ${operator === "!=" ? "not " : ""}empty`;
  return value === "true" && operator === "=" ? formatName(name) : `${name} ${OPERATOR_SYMBOLS[operator]} ${value}`;
}

/** Replace all options of `select` but the first with `columns`, in groups. */
export function setColumnOptions(select, columns) {
  const signature = JSON.stringify(columns);
  if (select.dataset.signature === signature) return; // replacing the options would close an open menu
  select.dataset.signature = signature;
  const groups = [...Map.groupBy(columns, (column) => column.group)].map(([label, members]) =>
    createElement(
      "optgroup",
      { label },
      members.map(({ name, description }) =>
        createElement("option", { value: name, title: description }, formatColumnName(name)),
      ),
    ),
  );
  const { value } = select;
  setChildren(select, select.options[0], groups);
  select.value = value;
}

function createFacet(column, { value, count }, filters, setFilters) {
  const filter = `${column}=${value}`;
  const isActive = filters.includes(filter);
  const checkbox = createElement("input", {
    type: "checkbox",
    value: filter,
    change: () => setFilters(isActive ? filters.filter((other) => other !== filter) : [...filters, filter]),
  });
  checkbox.checked = isActive;
  const name = capitalizeText(formatName(value === true ? column : value)).replace(/^Ok$/, "OK");
  return createElement(
    "label",
    { class: "facet" },
    checkbox,
    createElement("span", {}, name),
    createElement("span", { class: "facet-count" }, formatCount(count)),
  );
}

/** Render the checkboxes of the sidebar. Their counts are those of the whole table. */
export async function renderFacets(filters, setFilters, signal) {
  const facets = await getSharedJson("facets");
  signal.throwIfAborted();
  const focusedFilter = document.activeElement.closest(".facet input")?.value;
  const sections = Object.entries(FACET_GROUPS).map(([title, columns]) => {
    const options = columns.flatMap((column) =>
      (facets[column] ?? [])
        .filter(({ value }) => value !== false)
        .map((entry) => createFacet(column, entry, filters, setFilters)),
    );
    return options.length > 0 && createElement("section", {}, createElement("h2", {}, title), options);
  });
  setChildren(getElement("facets"), sections);
  [...document.querySelectorAll(".facet input")].find((checkbox) => checkbox.value === focusedFilter)?.focus();
}

export function renderActiveFilters(filters, setFilters) {
  const chips = filters.map((filter) =>
    createElement(
      "button",
      {
        class: "chip",
        title: "Remove this filter",
        click: () => setFilters(filters.filter((other) => other !== filter)),
      },
      formatFilter(filter),
    ),
  );
  const clearButton = createElement("button", { class: "link-button", click: () => setFilters([]) }, "Clear all");
  setChildren(getElement("active-filters"), chips, filters.length > 1 && clearButton);
}

async function showFilterFields(name) {
  getElement("filter-fields").hidden = !name;
  if (!name) return;
  const { kind, description } = (await getSharedJson("columns")).find((column) => column.name === name);
  const operators = OPERATORS_BY_KIND[kind].map((value) => createElement("option", { value }, OPERATOR_SYMBOLS[value]));
  setChildren(getElement("filter-operator"), operators);
  Object.assign(getElement("filter-value"), {
    type: kind === "number" ? "number" : "text",
    value: kind === "flag" ? "true" : "",
  });
  getElement("filter-hint").textContent = description;

  const { values, minimum = null, maximum } = await getJson("values", { column: name });
  if (getElement("filter-column").value !== name) return;
  const options = values.map(({ value, count }) =>
    createElement("option", { value }, `${value} (${formatCount(count)})`),
  );
  setChildren(getElement("filter-values"), options);
  const range = minimum !== null && createElement("b", {}, `From ${formatValue(minimum)} to ${formatValue(maximum)}. `);
  setChildren(getElement("filter-hint"), range, description);
}

/** Connect the form, which calls `addFilter(filter)` when it is submitted. */
export function initializeFilterForm(addFilter) {
  const column = getElement("filter-column");
  column.addEventListener("change", () => showFilterFields(column.value));
  getElement("filter-form").addEventListener("submit", (event) => {
    event.preventDefault();
    addFilter(column.value + getElement("filter-operator").value + getElement("filter-value").value.trim());
    column.value = "";
    showFilterFields("");
  });
}
