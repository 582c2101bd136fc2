// The labeling panel of labeling.html, which the review page and the viewer share. Each stores the answers itself.
// An item is { content_hash, thumbnail, prediction }, whose thumbnail is undefined while it is loading.
// An answer is { content_hash, label }. File names are untrusted: assign them to textContent, never to innerHTML.

export const SKIPPED_LABEL = "";
const DOUBLE_TAP_MILLISECONDS = 400;

const getElement = (id) => document.getElementById(id);

/** Call `listener` for each click on `button`, except for the second click of a double click or double tap. */
export function addSingleClickListener(button, listener) {
  let lastTapTime = -Infinity;
  button.addEventListener("click", (event) => {
    // Touch screens do not count taps in event.detail.
    const isTap = event.pointerType === "touch";
    const isRepeated = event.detail > 1 || (isTap && event.timeStamp - lastTapTime < DOUBLE_TAP_MILLISECONDS);
    if (isTap) lastTapTime = event.timeStamp;
    if (!isRepeated) listener();
  });
}

function formatPrediction(prediction) {
  if (!prediction) return "The model has no score for this lesion.";
  const interval = `${prediction.p_lower.toFixed(2)} to ${prediction.p_upper.toFixed(2)}`;
  const qualifier = prediction.uncertain ? " (uncertain)" : "";
  return `The model predicts ${prediction.label}${qualifier}: ${prediction.probability.toFixed(2)} (${interval}).`;
}

function renderThumbnail(svg, thumbnail) {
  const [image, path] = svg.children;
  svg.classList.toggle("outline-only", Boolean(thumbnail?.image_error));
  image.style.display = thumbnail?.image_url ? "" : "none";
  path.setAttribute("d", thumbnail?.outline_path ?? "");
  if (!thumbnail) return;
  svg.setAttribute("viewBox", `0 0 ${thumbnail.width} ${thumbnail.height}`);
  image.setAttribute("width", thumbnail.width);
  image.setAttribute("height", thumbnail.height);
  if (thumbnail.image_url) image.setAttribute("href", thumbnail.image_url);
}

function renderCurrentItem(item) {
  const thumbnail = item?.thumbnail;
  getElement("current-item").hidden = !item;
  getElement("completion-message").hidden = Boolean(item);
  for (const button of document.querySelectorAll("#labeling [data-label]")) button.disabled = !thumbnail;
  getElement("outline-toggle").disabled = !item;
  renderThumbnail(getElement("current-thumbnail"), thumbnail);
  Object.assign(getElement("image-id"), { textContent: thumbnail?.image_id ?? "", title: thumbnail?.uri ?? "" });
  getElement("image-error").textContent = thumbnail?.image_error ? `No image: ${thumbnail.image_error}` : "";
}

function renderPreviousAnswer(answer, item) {
  getElement("undo-button").disabled = !answer;
  getElement("previous-item").hidden = !answer;
  if (!answer) return;

  const isSkipped = answer.label === SKIPPED_LABEL;
  renderThumbnail(getElement("previous-thumbnail"), item.thumbnail);
  getElement("previous-answer").textContent = isSkipped ? "Skipped." : `Your label: ${answer.label.replace("_", " ")}.`;
  // A skipped lesion may be labeled later, so its prediction stays hidden.
  getElement("previous-prediction").textContent = isSkipped ? "" : formatPrediction(item.prediction);
}

function renderProgress(answers, itemCount) {
  const countLabel = (label) => answers.filter((answer) => answer.label === label).length;
  const isDone = answers.length === itemCount;
  getElement("progress-text").textContent = isDone ? "Done" : `${answers.length + 1} of ${itemCount}`;
  Object.assign(getElement("progress-bar"), { max: itemCount || 1, value: answers.length });
  getElement("reset-skipped-button").hidden = countLabel(SKIPPED_LABEL) === 0;
  getElement("label-counts").textContent =
    `${countLabel("regular")} regular, ${countLabel("irregular")} irregular, ${countLabel("bad_mask")} bad mask, ` +
    `${countLabel(SKIPPED_LABEL)} skipped.`;
}

/**
 * Connect the panel's buttons to `addAnswer(item, label)` and `removeAnswers(answers)`.
 * Return a function that renders items and their answers, oldest first.
 */
export function createLabelingPanel({ addAnswer, removeAnswers }) {
  let currentItem;
  let currentAnswers = [];

  for (const button of document.querySelectorAll("#labeling [data-label]")) {
    addSingleClickListener(button, () => addAnswer(currentItem, button.dataset.label));
  }
  addSingleClickListener(getElement("undo-button"), () => removeAnswers(currentAnswers.slice(-1)));
  getElement("reset-skipped-button").addEventListener("click", () =>
    removeAnswers(currentAnswers.filter((answer) => answer.label === SKIPPED_LABEL)),
  );
  getElement("outline-toggle").addEventListener("click", () => {
    const isHidden = getElement("current-thumbnail").classList.toggle("outline-hidden");
    getElement("outline-toggle").setAttribute("aria-pressed", !isHidden);
  });

  return function renderPanel(items, answers) {
    const answeredHashes = new Set(answers.map((answer) => answer.content_hash));
    const lastAnswer = answers.at(-1);
    currentItem = items.find((item) => !answeredHashes.has(item.content_hash));
    currentAnswers = answers;
    renderCurrentItem(currentItem);
    renderPreviousAnswer(
      lastAnswer,
      items.find((item) => item.content_hash === lastAnswer?.content_hash),
    );
    renderProgress(answers, items.length);
  };
}
