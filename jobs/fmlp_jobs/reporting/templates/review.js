// The review page's storage and CSV. review.html concatenates shortcuts.js, labeling.js and this file into one module.
// review_page.py defines the page data. Its CSV cells are already escaped against spreadsheet formulas.
const page = JSON.parse(getElement("page-data").textContent);
const pageHashes = new Set(page.items.map((item) => item.content_hash));

// The key and the shape of the stored answers are a persistent format: browsers keep them across releases.
const STORAGE_KEY = `fmlp.review.1 ${page.output_uri}`;
const CSV_FILE_NAME = "border-labels.csv";

// Each answer is { content_hash, selection, label, page_id, exported_round_id }, oldest first. exported_round_id is
// null until the answer is saved in a CSV. Answers of release 0.1.0 lack the last two keys.
let storedAnswers = [];

const renderPanel = createLabelingPanel({ addAnswer, removeAnswers });

/** Run `operation`, and show a warning if it throws because localStorage is disabled or full. */
function tryStorageOperation(operation) {
  try {
    operation();
  } catch {
    getElement("storage-warning").hidden = false;
  }
}

function loadAnswers() {
  tryStorageOperation(() => (storedAnswers = JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "[]")));
  renderPage();
}

function storeAnswers(answers) {
  storedAnswers = answers;
  tryStorageOperation(() => localStorage.setItem(STORAGE_KEY, JSON.stringify(answers)));
  renderPage();
}

/** Return true if a stored answer is for an unlabeled image of this output directory, and has not been superseded. */
function isCurrentAnswer({ content_hash, label, page_id, exported_round_id = "" }) {
  if (!Object.hasOwn(page.csv_cells, content_hash)) return false;
  if (label === SKIPPED_LABEL) return page_id === page.page_id;
  // An answer that was exported in an earlier round and is not among the previous labels was deleted by the user.
  return exported_round_id === null || exported_round_id === page.round_id;
}

/** Return the answers that the CSV adds to the previous labels, including those given on earlier pages. */
function getNewLabels() {
  return storedAnswers.filter((answer) => isCurrentAnswer(answer) && answer.label !== SKIPPED_LABEL);
}

function addAnswer({ content_hash, selection }, label) {
  const answer = { content_hash, selection, label, page_id: page.page_id, exported_round_id: null };
  storeAnswers([...storedAnswers.filter((other) => other.content_hash !== content_hash), answer]);
}

function removeAnswers(answers) {
  storeAnswers(storedAnswers.filter((answer) => !answers.includes(answer)));
}

function renderPage() {
  const isOnPage = (answer) => pageHashes.has(answer.content_hash);
  renderPanel(
    page.items,
    storedAnswers.filter((answer) => isCurrentAnswer(answer) && isOnPage(answer)),
  );
  const newLabels = getNewLabels();
  const previousCount = page.previous_labels.rows.length + newLabels.filter((answer) => !isOnPage(answer)).length;
  getElement("save-button").disabled = previousCount + newLabels.length === 0;
  getElement("previous-label-count").textContent = previousCount
    ? `The CSV also includes your ${previousCount} previous label(s).`
    : "";
}

function quoteCsvCell(cell) {
  return /^\s|[",;|\t\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

function downloadCsv() {
  const { column_names: columnNames, rows: previousRows } = page.previous_labels;
  const newLabels = new Set(getNewLabels());
  const newRows = [...newLabels].map(({ content_hash, selection, label }) => {
    const cells = new Map(Object.entries({ ...page.csv_cells[content_hash], content_hash, selection, label }));
    return columnNames.map((name) => cells.get(name) ?? "");
  });
  const lines = [columnNames, ...previousRows, ...newRows].map((row) => `${row.map(quoteCsvCell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv;charset=utf-8" }));
  Object.assign(document.createElement("a"), { href, download: CSV_FILE_NAME }).click();
  storeAnswers(
    storedAnswers.map((answer) => (newLabels.has(answer) ? { ...answer, exported_round_id: page.round_id } : answer)),
  );
}

addSingleClickListener(getElement("save-button"), downloadCsv);
addEventListener("storage", loadAnswers); // another tab has changed the answers
enableShortcuts();
loadAnswers();
