// The grid of all rows, with search, filters, sorting and export.
import { PAGE_SIZE, copyQuery, formatAddress, getInteger, readAddress } from "./address.js";
import { getBlob, getJson, getRowKey, getSharedJson, postJson } from "./api.js";
import { createElement, getElement, isPressed, setChildren, setMessage } from "./dom.js";
import {
  formatColumnName,
  initializeFilterForm,
  renderActiveFilters,
  renderFacets,
  setColumnOptions,
} from "./filters.js";
import { formatCount, formatName, formatValue } from "./format.js";
import { createTile, setTileOutline } from "./tiles.js";

const SEARCH_DELAY_MILLISECONDS = 150;
const CLASS_STYLES = new Map([
  ["regular", "negative"],
  ["uncertain", "uncertain"],
]);

// The tiles on display, by their content. Reusing them keeps their images when the table changes during a run.
let tilesByKey = new Map();
let currentRows = [];
let currentSignal;
let displayedAddress;
let scrollPosition = 0;
let searchTimer;

function updateAddress(changes, { isReplacing = false } = {}) {
  const address = formatAddress("browse", copyQuery(readAddress().parameters, changes));
  if (isReplacing) location.replace(address);
  else location.assign(address);
}

const setFilters = (filters) => updateAddress({ where: filters });
const getPageNumber = (parameters) => getInteger(parameters, "page") || 1;

function createCaption(row, sortColumn) {
  const predictionClass = `prediction ${CLASS_STYLES.get(row.prediction) ?? "positive"}`;
  const prediction = [row.prediction, row.p_irregular?.toFixed(2)].join(" ");
  const hasSortValue = sortColumn && !["image_id", "p_irregular", "prediction", "label"].includes(sortColumn);
  return [
    row.prediction && createElement("span", { class: predictionClass }, prediction),
    hasSortValue
      ? createElement("b", { title: formatColumnName(sortColumn) }, formatValue(row[sortColumn]))
      : row.label && createElement("span", { class: "user-label", title: "Your label" }, formatName(row.label)),
  ];
}

function renderTiles(rows, parameters, offset) {
  const sortColumn = parameters.get("sort")?.replace(/^-/, "");
  const entries = rows.map((row, position) => {
    const key = JSON.stringify([row, sortColumn]);
    const tile = tilesByKey.get(key) ?? createTile(row, "", createCaption(row, sortColumn));
    tile.href = formatAddress("lesion", copyQuery(parameters, { ...getRowKey(row), index: offset + position }));
    return [key, tile];
  });
  const container = getElement("tiles");
  const isUnchanged =
    entries.length === container.children.length &&
    entries.every(([, tile], index) => container.children[index] === tile);
  tilesByKey = new Map(entries);
  currentRows = rows;
  if (!isUnchanged) setChildren(container, [...tilesByKey.values()]);
}

async function renderOutlines() {
  if (!isPressed(getElement("grid-outline-toggle"))) return;
  const tiles = [...tilesByKey.values()];
  const outlines = await postJson("outlines", { rows: currentRows.map(getRowKey) }, currentSignal);
  outlines.forEach((outline, index) => setTileOutline(tiles[index], outline));
}

function renderSummary({ rows, match_count: matchCount, row_count: rowCount }, pageNumber) {
  const pageCount = Math.ceil(matchCount / PAGE_SIZE);
  const total = `${formatCount(rowCount)} image${rowCount === 1 ? "" : "s"}`;
  getElement("result-count").textContent = matchCount === rowCount ? total : `${formatCount(matchCount)} of ${total}`;
  const emptyMessage = rowCount
    ? "No image matches. Change the search, or remove a filter."
    : "The table has no rows yet.";
  setMessage(getElement("grid-message"), rows.length === 0 && emptyMessage);
  getElement("export-button").disabled = matchCount === 0;
  getElement("pagination").hidden = pageCount <= 1;
  getElement("page-number").textContent = `Page ${formatCount(pageNumber)} of ${formatCount(pageCount)}`;
  getElement("previous-page").disabled = pageNumber <= 1;
  getElement("next-page").disabled = pageNumber >= pageCount;
}

function renderControls(parameters) {
  const search = getElement("search");
  if (!searchTimer) search.value = parameters.get("search") ?? "";
  const sort = parameters.get("sort") ?? "";
  const isDescending = sort.startsWith("-");
  const direction = getElement("sort-direction");
  Object.assign(direction, { disabled: !sort, textContent: isDescending ? "↓" : "↑" });
  direction.title = direction.ariaLabel = isDescending ? "Descending" : "Ascending";
  renderActiveFilters(parameters.getAll("where"), setFilters);
}

async function renderColumnMenus(parameters, signal) {
  const columns = await getSharedJson("columns");
  signal.throwIfAborted();
  for (const id of ["sort-column", "filter-column"]) setColumnOptions(getElement(id), columns);
  getElement("sort-column").value = parameters.get("sort")?.replace(/^-/, "") ?? "";
}

async function renderPage(parameters, signal) {
  const pageNumber = getPageNumber(parameters);
  const offset = (pageNumber - 1) * PAGE_SIZE;
  const results = getElement("results");
  results.ariaBusy = true;
  try {
    const page = await getJson("rows", copyQuery(parameters, { offset, limit: PAGE_SIZE }), signal);
    if (page.match_count && !page.rows.length) {
      updateAddress({ page: Math.ceil(page.match_count / PAGE_SIZE) }, { isReplacing: true });
    }
    renderTiles(page.rows, parameters, offset);
    renderSummary(page, pageNumber);
  } catch (error) {
    signal.throwIfAborted();
    renderTiles([], parameters, offset);
    getElement("result-count").textContent = "No results";
    getElement("pagination").hidden = true;
    setMessage(getElement("grid-message"), error.message);
  }
  results.ariaBusy = false;
}

export async function showGrid(parameters, signal) {
  currentSignal = signal;
  const address = formatAddress("browse", parameters);
  getElement("browse-link").href = address;
  if (address !== displayedAddress) scrollPosition = 0;
  displayedAddress = address;
  scrollTo(0, scrollPosition);
  addEventListener("scroll", () => (scrollPosition = scrollY), { signal });
  renderControls(parameters);
  await renderPage(parameters, signal);
  // These requests follow the rows, because on a large table they would delay them.
  await Promise.all([
    renderOutlines(),
    renderFacets(parameters.getAll("where"), setFilters, signal),
    renderColumnMenus(parameters, signal),
  ]);
}

async function downloadCsv() {
  const button = getElement("export-button");
  Object.assign(button, { disabled: true, textContent: "Exporting…" });
  try {
    const href = URL.createObjectURL(await getBlob("export", copyQuery(readAddress().parameters)));
    createElement("a", { href, download: "lesions.csv" }).click();
    URL.revokeObjectURL(href);
  } finally {
    Object.assign(button, { disabled: false, textContent: "Export CSV" });
  }
}

getElement("search").addEventListener("input", ({ target }) => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => {
    const { parameters } = readAddress();
    if (!getElement("grid-screen").hidden)
      updateAddress({ search: target.value }, { isReplacing: parameters.has("search") });
    searchTimer = undefined;
  }, SEARCH_DELAY_MILLISECONDS);
});
getElement("sort-column").addEventListener("change", ({ target }) => updateAddress({ sort: target.value }));
getElement("sort-direction").addEventListener("click", () => {
  const sort = readAddress().parameters.get("sort");
  updateAddress({ sort: sort.startsWith("-") ? sort.slice(1) : `-${sort}` });
});
for (const [id, step] of [
  ["previous-page", -1],
  ["next-page", 1],
]) {
  getElement(id).addEventListener("click", () =>
    updateAddress({ page: getPageNumber(readAddress().parameters) + step }),
  );
}
getElement("sidebar-toggle").addEventListener("click", ({ currentTarget }) => {
  currentTarget.ariaExpanded = getElement("sidebar").classList.toggle("expanded");
});
getElement("grid-screen").addEventListener("layerchange", renderOutlines);
getElement("export-button").addEventListener("click", downloadCsv);
initializeFilterForm((filter) => setFilters([...new Set([...readAddress().parameters.getAll("where"), filter])]));
