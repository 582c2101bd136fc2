// Labeling by keyboard, with the panel of the review page. Each answer is saved in OUT at once.
import { createTaskQueue, getJson, getRowKey, postChange } from "./api.js";
import { getElement } from "./dom.js";
import { formatCount } from "./format.js";
import { SKIPPED_LABEL, createLabelingPanel } from "./labeling.js";

const PREFETCHED_ITEM_COUNT = 4;

const renderPanel = createLabelingPanel({ addAnswer, removeAnswers });
const enqueueSave = createTaskQueue();

let queue; // the response of the route `label-queue`
let answers = [];
let pendingSaveCount = 0;

async function loadThumbnail(item) {
  item.isRequested = true;
  const thumbnail = await getJson("thumbnail", getRowKey(item)).catch((error) => {
    item.isRequested = false;
    throw error;
  });
  if (thumbnail?.content_hash === item.content_hash) item.thumbnail = thumbnail;
  else queue.items = queue.items.filter((other) => other !== item); // a run has replaced the row
  renderScreen();
}

function renderScreen() {
  renderPanel(queue.items, answers);
  const savedCount = queue.saved_count + answers.filter((answer) => answer.label !== SKIPPED_LABEL).length;
  const savedText = `${formatCount(savedCount)} label${savedCount === 1 ? " is" : "s are"} saved. To train on them:`;
  getElement("save-status").textContent = pendingSaveCount ? "Saving…" : savedText;
  getElement("train-command").textContent = queue.train_command;
  getElement("other-labels-hint").textContent = queue.other_count
    ? `Repeat --labels for the file of your ${formatCount(queue.other_count)} other labels.`
    : "";
  getElement("completion-heading").textContent = queue.items.length
    ? "That was the last lesion of this round."
    : "Every lesion has a label.";
  getElement("more-lesions-button").hidden = queue.items.length === 0;

  const answeredHashes = new Set(answers.map((answer) => answer.content_hash));
  const nextItems = queue.items
    .filter((item) => !answeredHashes.has(item.content_hash))
    .slice(0, PREFETCHED_ITEM_COUNT);
  nextItems.filter((item) => !item.isRequested).forEach(loadThumbnail);
}

/** Save `label` for `item` in the background. If that fails, call `rollBack`, so that the screen matches OUT. */
async function saveLabel(item, label, rollBack) {
  pendingSaveCount++;
  renderScreen();
  try {
    await enqueueSave(() => postChange("label", item, { label, is_random: item.is_random }));
  } catch (error) {
    rollBack();
    throw new Error(`The answer for ${item.image_id} was not saved. ${error.message}`);
  } finally {
    pendingSaveCount--;
    renderScreen();
  }
}

function addAnswer(item, label) {
  const answer = { content_hash: item.content_hash, label, item };
  answers = [...answers, answer];
  if (label === SKIPPED_LABEL) renderScreen();
  else saveLabel(item, label, () => (answers = answers.filter((other) => other !== answer)));
}

function removeAnswers(removedAnswers) {
  answers = answers.filter((answer) => !removedAnswers.includes(answer));
  renderScreen();
  for (const answer of removedAnswers.filter(({ label }) => label !== SKIPPED_LABEL)) {
    const isAnswered = () => answers.some((other) => other.item === answer.item);
    saveLabel(answer.item, "", () => isAnswered() || answers.push(answer));
  }
}

export async function showLabeling(parameters, signal) {
  const screen = getElement("label-screen");
  screen.ariaBusy = screen.inert = true;
  queue = await enqueueSave(() => getJson("label-queue", {}, signal));
  answers = [];
  renderScreen();
  screen.ariaBusy = screen.inert = false;
}

getElement("more-lesions-button").addEventListener("click", () => showLabeling());
addEventListener("beforeunload", (event) => pendingSaveCount > 0 && event.preventDefault());
