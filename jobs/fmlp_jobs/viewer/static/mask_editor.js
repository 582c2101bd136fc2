// The drawing tools. The server applies each stroke, and returns the new mask with its outline and measures.
import { createTaskQueue, getJson, getRowKey, postJson } from "./api.js";
import { createSvgElement, getElement } from "./dom.js";
import { Stage } from "./stage.js";

const MIN_POINT_DISTANCE = 1.5; // CSS pixels
const MIN_OUTLINE_POINTS = 3;
const MAX_DIAMETER = 512; // pixels of the mask

const stage = new Stage(getElement("editor-stage"));
const toolButtons = document.querySelectorAll("button[data-tool]");
const brushCursor = stage.content.querySelector(".brush-cursor");
const enqueueEdit = createTaskQueue();

// The undo history of each image with unsaved edits, by content hash: { row, analyses, position }.
const drafts = new Map();
let currentDraft;
let currentStroke;
let tool;
let onChange;

function selectTool(newTool) {
  tool = stage.element.dataset.tool = newTool;
  for (const button of toolButtons) button.ariaPressed = button.dataset.tool === tool;
  getElement("brush-size").disabled = !["add", "erase"].includes(tool);
}

/** Return the brush's diameter in the mask. Its size on the screen is constant, so zooming in makes it finer. */
function getBrushDiameter() {
  return Math.min(MAX_DIAMETER, Math.max(1, Math.round(getElement("brush-size").valueAsNumber / stage.scale)));
}

function renderDraft(draft) {
  if (draft.position > 0) drafts.set(draft.row.content_hash, draft);
  else drafts.delete(draft.row.content_hash);
  if (draft !== currentDraft) return;
  const { analyses, position } = draft;
  stage.showAnalysis(analyses[position]);
  getElement("undo-stroke").disabled = position === 0;
  getElement("redo-stroke").disabled = position === analyses.length - 1;
  getElement("clear-mask").disabled = !analyses[position].regions;
  onChange(analyses[position], analyses[0]);
}

/** Run `edit(draft)` on the current draft, after the edits before it. */
function editDraft(edit) {
  const draft = currentDraft;
  return enqueueEdit(async () => {
    if (!draft) return;
    await edit(draft);
    renderDraft(draft);
  });
}

/** Draw `stroke`, or clear the mask if it is null. */
function applyStroke(stroke) {
  return editDraft(async (draft) => {
    const analysis = await postJson("stroke", {
      ...getRowKey(draft.row),
      mask: draft.analyses[draft.position].mask,
      stroke,
    });
    draft.analyses.splice(++draft.position, Infinity, analysis);
  });
}

function moveInHistory(step) {
  return editDraft(
    (draft) => (draft.position = Math.min(draft.analyses.length - 1, Math.max(0, draft.position + step))),
  );
}

function startStroke(event) {
  if (currentStroke) {
    cancelStroke(); // a second finger starts a pinch
  } else if (event.button === 0 && event.isPrimary && stage.isDrawingGesture()) {
    const diameter = getBrushDiameter();
    const element = createSvgElement("path", { class: `stroke-${tool}`, "stroke-width": diameter });
    stage.content.querySelector(".layer-strokes").append(element);
    currentStroke = { tool, diameter, points: [], element };
    extendStroke(event);
  }
}

function extendStroke(event) {
  const [x, y] = stage.toMaskPoint(event);
  for (const [name, value] of Object.entries({ cx: x, cy: y, r: getBrushDiameter() / 2 }))
    brushCursor.setAttribute(name, value);
  if (!currentStroke) return;
  const { points, element } = currentStroke;
  const [lastX, lastY] = points.at(-1) ?? [Infinity, Infinity];
  if (Math.hypot(x - lastX, y - lastY) * stage.scale < MIN_POINT_DISTANCE) return;
  points.push([x, y].map((coordinate) => Number(coordinate.toFixed(2))));
  element.setAttribute("d", `M${points[0]}L${points.join("L")}`);
}

function cancelStroke() {
  currentStroke?.element.remove();
  currentStroke = undefined;
}

async function finishStroke() {
  if (!currentStroke) return;
  const { element, ...stroke } = currentStroke;
  currentStroke = undefined;
  try {
    if (stroke.tool !== "redraw" || stroke.points.length >= MIN_OUTLINE_POINTS) await applyStroke(stroke);
  } finally {
    element.remove();
  }
}

/** Disable drawing until `editMask` is called. */
export function closeEditor() {
  cancelStroke();
  currentDraft = undefined;
}

/** Show `row` with its unsaved edits, if any. `listener(analysis, originalAnalysis)` is called after each change. */
export async function editMask(row, listener, signal) {
  closeEditor();
  stage.showImage(row);
  const draft = drafts.get(row.content_hash) ?? {
    row,
    analyses: [await getJson("mask", getRowKey(row), signal)],
    position: 0,
  };
  [currentDraft, onChange] = [draft, listener];
  renderDraft(draft);
}

/** Call `save(mask)` with the encoded mask once all strokes are applied. */
export function saveDraft(save) {
  const draft = currentDraft;
  return enqueueEdit(async () => {
    await save(draft.analyses[draft.position].mask);
    drafts.delete(draft.row.content_hash);
  });
}

export function discardDraft(row) {
  drafts.delete(row.content_hash);
}

export function hasDraft(row) {
  return drafts.has(row.content_hash);
}

stage.isDrawingGesture = () => Boolean(currentDraft) && tool !== "pan";
stage.canvas.addEventListener("pointerdown", startStroke);
stage.canvas.addEventListener("pointermove", extendStroke);
stage.canvas.addEventListener("pointerup", finishStroke);
stage.canvas.addEventListener("pointercancel", cancelStroke);
for (const button of toolButtons) button.addEventListener("click", () => selectTool(button.dataset.tool));
getElement("undo-stroke").addEventListener("click", () => moveInHistory(-1));
getElement("redo-stroke").addEventListener("click", () => moveInHistory(1));
getElement("clear-mask").addEventListener("click", () => applyStroke(null));
addEventListener("beforeunload", (event) => drafts.size > 0 && event.preventDefault());
selectTool("add");
