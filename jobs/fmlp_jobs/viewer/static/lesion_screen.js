// One lesion at full resolution, with its scores, measures, other cells, copies and similar lesions.
import { PAGE_SIZE, copyQuery, formatAddress, getInteger } from "./address.js";
import { createTaskQueue, getJson, getRowKey, getSharedJson, postChange } from "./api.js";
import { createElement, getElement, setChildren, showToast } from "./dom.js";
import { formatColumnName } from "./filters.js";
import { capitalizeText, formatCount, formatValue } from "./format.js";
import { addSingleClickListener } from "./labeling.js";
import { createScore, renderMeasures } from "./measures.js";
import { Stage } from "./stage.js";
import { createBadges, createStrip, createTile } from "./tiles.js";

const stage = new Stage(getElement("lesion-stage"));
const labelButtons = document.querySelectorAll("#lesion-labels [data-label]");
const enqueueChange = createTaskQueue();
const enqueueSearch = createTaskQueue();

// The lesion on display: { row, lesion, signal }. It is undefined while another one is loading.
let current;
let neighborAddresses = {};

function listNotices({ cells, is_mask_pending: isMaskPending, is_exclusion_pending: isExclusionPending }) {
  const nextRun = "The next fmlp run or extract";
  return [
    cells.status === "error" && `${capitalizeText(cells.error)}.`,
    cells.status === "missing" && "The file is no longer in SOURCE.",
    cells.status === "ok" && cells.unmeasured && `Some measures are missing: ${cells.unmeasured}.`,
    isMaskPending && cells.corrected && `${nextRun} applies this correction to the tables.`,
    isMaskPending && !cells.corrected && `${nextRun} restores the original mask.`,
    isExclusionPending && `${nextRun} ${cells.excluded ? "excludes" : "includes"} this image.`,
  ].filter(Boolean);
}

function renderSummary(row, lesion) {
  getElement("lesion-name").textContent = row.image_id;
  document.title = `${row.image_id} · fmlp`;
  setChildren(getElement("lesion-badges"), createBadges(row));
  setChildren(
    getElement("lesion-notices"),
    listNotices(lesion).map((text) => createElement("p", { class: "notice" }, text)),
  );
  Object.assign(getElement("edit-link"), { href: formatAddress("edit", getRowKey(row)), hidden: !row.width });
  getElement("exclude-button").hidden = !row.content_hash;
  getElement("exclude-button").firstChild.textContent = row.excluded ? "Include" : "Exclude";
  getElement("revert-button").hidden = !row.corrected;
  getElement("lesion-labels").hidden = row.status !== "ok";
  for (const button of labelButtons) button.ariaPressed = button.dataset.label === row.label;
}

function renderScores(scores) {
  setChildren(
    getElement("lesion-scores"),
    scores.map((score) => createScore(`Predicted ${score.target}`, score)),
  );
}

async function renderCells(row, signal) {
  const columns = await getSharedJson("columns");
  signal.throwIfAborted();
  const createSection = (title, names) => {
    const entries = names
      .filter((name) => (row[name] ?? null) !== null)
      .map((name) => [
        createElement("dt", {}, formatColumnName(name)),
        createElement("dd", {}, formatValue(row[name])),
      ]);
    return (
      entries.length > 0 &&
      createElement("section", {}, createElement("h2", {}, title), createElement("dl", {}, entries))
    );
  };
  const names = columns.map((column) => column.name);
  const metadataNames = names.filter((name) => name.startsWith("metadata.") || name.endsWith(".label"));
  const fileNames = ["uri", "width", "height", "mask_quality", "confidence", "segmenter", "model", "run"];
  setChildren(
    getElement("lesion-cells"),
    createSection("Metadata", metadataNames),
    createSection("Details", fileNames),
  );
}

async function renderRelatedLesions(row, signal) {
  const container = getElement("related-lesions");
  const createMessage = (text) => createStrip("Most similar", createElement("p", { class: "hint" }, text));
  const createLink = (other, caption) => createTile(other, formatAddress("lesion", getRowKey(other)), caption);
  setChildren(container, createMessage("Searching…"));
  // The server cannot cancel a search, which takes seconds on a large table, so only one runs at a time.
  const related = await enqueueSearch(() => signal.aborted || getJson("related", getRowKey(row)));
  signal.throwIfAborted();
  const { copies, copy_count: copyCount, similar } = related;
  container.classList.toggle("empty", !copies.length && !similar?.length);
  const describeCopy = (copy) => (copy.content_hash === row.content_hash ? "identical file" : "same photograph");
  setChildren(
    container,
    copies.length > 0 &&
      createStrip(
        `Copies (${formatCount(copyCount)})`,
        copies.map((copy) => createLink(copy, describeCopy(copy))),
      ),
    similar?.length
      ? createStrip(
          "Most similar",
          similar.map((other) => createLink(other, `similarity ${other.similarity.toFixed(2)}`)),
        )
      : createMessage(similar ? "No other image is comparable." : "This image has no embedding to compare."),
  );
}

async function renderNavigation(parameters, signal) {
  const index = getInteger(parameters, "index");
  const page = index >= PAGE_SIZE ? Math.floor(index / PAGE_SIZE) + 1 : undefined;
  getElement("back-link").href =
    index === undefined ? getElement("browse-link").href : formatAddress("browse", copyQuery(parameters, { page }));
  getElement("lesion-navigation").hidden = index === undefined;
  neighborAddresses = {};
  if (index === undefined) return;

  const offset = Math.max(0, index - 1);
  const { rows, match_count: matchCount } = await getJson("rows", copyQuery(parameters, { offset, limit: 3 }), signal);
  for (const [id, neighborIndex] of [
    ["previous-lesion", index - 1],
    ["next-lesion", index + 1],
  ]) {
    const neighbor = rows[neighborIndex - offset];
    getElement(id).disabled = !neighbor;
    if (neighbor) neighborAddresses[id] = { row: neighbor, index: neighborIndex, parameters };
  }
  getElement("lesion-position").textContent = `${formatCount(index + 1)} of ${formatCount(matchCount)}`;
}

/** Go to a neighbor. Its index is one lower if a change has removed the current lesion from the selection. */
async function showNeighbor(id) {
  if (!neighborAddresses[id]) return;
  const { row, index, parameters } = neighborAddresses[id];
  neighborAddresses = {};
  const offset = Math.max(0, index - 1);
  const { rows } = await enqueueChange(() => getJson("rows", copyQuery(parameters, { offset, limit: 1 })));
  const currentIndex = rows[0]?.uri === row.uri ? offset : index;
  location.replace(formatAddress("lesion", copyQuery(parameters, { ...getRowKey(row), index: currentIndex })));
}

async function loadLesion(key, signal) {
  const lesion = await getJson("lesion", key, signal);
  const row = { ...lesion.cells, part: lesion.part };
  current = { row, lesion, signal };
  renderSummary(row, lesion);
  return current;
}

/** Render the stored results, and then those of a corrected mask, which `extract` or `predict` may not have seen. */
async function renderResults({ row, lesion, signal }) {
  renderScores(lesion.scores);
  const storedMeasures = renderMeasures(getElement("lesion-measures"), row.area_fraction === null ? null : row);
  if (row.width) {
    const analysis = await getJson("mask", getRowKey(row), signal);
    stage.showAnalysis(analysis);
    if (row.corrected) {
      const otherScores = lesion.scores.filter((score) => score.target !== "border");
      renderScores([analysis.score && { ...analysis.score, target: "border" }, ...otherScores].filter(Boolean));
      await renderMeasures(getElement("lesion-measures"), analysis.measures, lesion.is_mask_pending ? row : undefined);
    }
  }
  await storedMeasures;
}

export async function showLesion(parameters, signal) {
  current = undefined;
  const navigation = renderNavigation(parameters, signal);
  const { row } = await loadLesion(
    getRowKey({ uri: parameters.get("uri") ?? "", part: getInteger(parameters, "part") }),
    signal,
  );
  stage.showImage(row);
  await Promise.all([navigation, renderResults(current), renderCells(row, signal), renderRelatedLesions(row, signal)]);
}

/** Send a change to the lesion on display, and show its new state. */
async function changeLesion(path, getValues, message) {
  if (!current) return;
  const { row, signal } = current;
  const values = getValues(current);
  await enqueueChange(() => postChange(path, row, values));
  if (message) showToast(message);
  await renderResults(await loadLesion(getRowKey(row), signal));
}

for (const id of ["previous-lesion", "next-lesion"]) getElement(id).addEventListener("click", () => showNeighbor(id));
for (const button of labelButtons) {
  const { label } = button.dataset;
  // A second click deletes the saved label.
  const getValues = ({ row, lesion }) => ({ label: lesion.is_label_saved && row.label === label ? "" : label });
  addSingleClickListener(button, () => changeLesion("label", getValues));
}
addSingleClickListener(getElement("exclude-button"), () =>
  changeLesion("exclusion", ({ row }) => ({ excluded: !row.excluded })),
);
getElement("revert-button").addEventListener("click", () => {
  if (confirm("Delete the corrected mask of this image?"))
    changeLesion("correction", () => ({ mask: null }), "The correction is reverted.");
});
