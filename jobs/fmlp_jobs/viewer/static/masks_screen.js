// Mask correction: for the queue of the worst masks ("#masks"), or for one lesion ("#edit").
import { formatAddress, getInteger } from "./address.js";
import { getJson, getRowKey, postChange } from "./api.js";
import { getElement, setChildren, showToast } from "./dom.js";
import { formatName } from "./format.js";
import { addSingleClickListener } from "./labeling.js";
import { closeEditor, discardDraft, editMask, hasDraft, saveDraft } from "./mask_editor.js";
import { createScore, renderMeasures } from "./measures.js";
import { createBadge, createBadges, createStrip, createTile } from "./tiles.js";

const QUEUE_FILTERS = ["status=ok", "corrected=false", "excluded=false"];
const QUEUE_BATCH_SIZE = 24;

// The entries, { row, tile }, stay in the queue after they are corrected or excluded, so that the user can go back.
let queue = [];
let qualityColumn;
// The row on display, and whether it is from the queue. It is undefined while another one is loading or being saved.
let current;

function createQueueTile(row) {
  const tile = createTile(row, formatAddress("masks", getRowKey(row)), row[qualityColumn]?.toFixed(2));
  tile.addEventListener("click", (event) => {
    event.preventDefault();
    location.replace(tile.href);
  });
  return tile;
}

/** Append the next worst masks. The skipped ones still match the filters, so they are the offset. */
async function extendQueue(signal) {
  qualityColumn ??=
    ((await getJson("values", { column: "mask_quality" }, signal)).minimum ?? null) === null
      ? "confidence"
      : "mask_quality";
  const offset = queue.filter(({ row }) => !row.corrected && !row.excluded).length;
  const parameters = [
    ...QUEUE_FILTERS.map((filter) => ["where", filter]),
    ["sort", qualityColumn],
    ["offset", offset],
    ["limit", QUEUE_BATCH_SIZE],
  ];
  const { rows } = await getJson("rows", parameters, signal);
  const newRows = rows.filter((row) => !queue.some((entry) => entry.row.uri === row.uri));
  queue = [...queue, ...newRows.map((row) => ({ row, tile: createQueueTile(row) }))];
}

function updateQueueEntry(uri, changes) {
  const entry = queue.find(({ row }) => row.uri === uri);
  if (!entry || Object.entries(changes).every(([name, value]) => entry.row[name] === value)) return;
  entry.row = { ...entry.row, ...changes };
  entry.tile = createQueueTile(entry.row);
}

function renderQueue(currentUri) {
  const tiles = queue.map(({ row, tile }) => Object.assign(tile, { ariaCurrent: row.uri === currentUri }));
  const container = getElement("mask-queue");
  setChildren(container, createStrip(`Lowest ${formatName(qualityColumn)} first`, tiles));
  const currentTile = container.querySelector("[aria-current=true]");
  if (currentTile)
    container.scrollLeft = currentTile.offsetLeft - (container.clientWidth - currentTile.clientWidth) / 2;
}

function describeMask(analysis, isEdited) {
  if (!analysis.regions) return "The mask is empty. Saving it records that this image has no lesion.";
  if (analysis.regions !== analysis.outline)
    return "Only the outlined region is saved: the largest one, with its holes filled.";
  if (analysis.unmeasured) return `Some measures are missing: ${analysis.unmeasured}.`;
  return isEdited
    ? "This edit is not saved yet."
    : "Draw on the image, or accept the mask as it is. Scroll or pinch to zoom.";
}

function renderAnalysis(row, analysis, originalAnalysis) {
  const isEdited = hasDraft(row);
  getElement("save-mask").firstChild.textContent = isEdited ? "Save" : "Accept";
  getElement("editor-hint").textContent = describeMask(analysis, isEdited);
  setChildren(getElement("editor-score"), analysis.score && createScore("Predicted border", analysis.score));
  getElement("editor-inspector").ariaBusy = false;
  renderMeasures(getElement("editor-measures"), analysis.measures, originalAnalysis.measures);
}

async function showEditor(key, isQueued, signal) {
  const lesion = await getJson("lesion", getRowKey(key), signal);
  const row = { ...lesion.cells, part: lesion.part };
  updateQueueEntry(row.uri, { corrected: row.corrected, excluded: row.excluded });
  if (isQueued) renderQueue(row.uri);
  Object.assign(getElement("editor-name"), {
    textContent: row.image_id,
    href: formatAddress("lesion", getRowKey(row)),
  });
  const quality = ["mask_quality", "confidence"].find((name) => row[name] !== null);
  setChildren(
    getElement("editor-badges"),
    quality && createBadge(`${formatName(quality)} ${row[quality].toFixed(2)}`),
    createBadges(row),
  );
  getElement("skip-mask").firstChild.textContent = isQueued ? "Skip" : "Cancel";
  getElement("exclude-image").firstChild.textContent = row.excluded ? "Include" : "Exclude";
  await editMask(row, (analysis, originalAnalysis) => renderAnalysis(row, analysis, originalAnalysis), signal);
  current = { row, isQueued, signal };
}

function resetScreen(isQueued) {
  current = undefined;
  closeEditor();
  getElement("editor-inspector").ariaBusy = true;
  getElement("mask-queue").hidden = !isQueued;
}

const readRowKey = (parameters) => ({ uri: parameters.get("uri") ?? "", part: getInteger(parameters, "part") });

export async function showMaskQueue(parameters, signal) {
  resetScreen(true);
  if (!parameters.has("uri")) queue = [];
  if (queue.length === 0) await extendQueue(signal);
  if (queue.length === 0 && !parameters.has("uri")) throw new Error("No mask is left to check.");
  await showEditor(parameters.has("uri") ? readRowKey(parameters) : queue[0].row, true, signal);
}

export async function showMaskEditor(parameters, signal) {
  resetScreen(false);
  await showEditor(readRowKey(parameters), false, signal);
}

async function leaveLesion({ row, isQueued, signal }) {
  if (signal.aborted) return;
  if (!isQueued) {
    if (history.state?.hasPreviousScreen) history.back();
    else location.replace(formatAddress("lesion", getRowKey(row)));
    return;
  }
  const nextIndex = queue.findIndex((entry) => entry.row.uri === row.uri) + 1;
  if (queue.length - nextIndex < QUEUE_BATCH_SIZE / 2) await extendQueue(signal);
  const address = formatAddress("masks", nextIndex < queue.length ? getRowKey(queue[nextIndex].row) : {});
  if (address === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.replace(address);
}

/** Run `action(row)` on the lesion on display, and then go to the next. If it fails, the lesion stays. */
function addFinishListener(id, action) {
  addSingleClickListener(getElement(id), async () => {
    const finished = current;
    if (!finished) return;
    current = undefined;
    try {
      await action(finished.row);
      await leaveLesion(finished);
    } catch (error) {
      if (!finished.signal.aborted) current = finished;
      throw error;
    }
  });
}

addFinishListener("save-mask", async (row) => {
  await saveDraft((mask) => postChange("correction", row, { mask }));
  updateQueueEntry(row.uri, { corrected: true });
  showToast(`Saved the mask of ${row.image_id}. The next run applies it.`);
});
addFinishListener("exclude-image", async (row) => {
  await postChange("exclusion", row, { excluded: !row.excluded });
  discardDraft(row);
  updateQueueEntry(row.uri, { excluded: !row.excluded });
  showToast(`${row.excluded ? "Included" : "Excluded"} ${row.image_id}. The next run applies that.`);
});
addFinishListener("skip-mask", discardDraft);
