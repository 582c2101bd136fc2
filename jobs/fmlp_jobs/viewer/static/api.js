// Requests to api.py. URLs are relative to the page, whose path contains the token.

const CONNECTION_ERROR = "The viewer has stopped. Run fmlp view again, and open the address that it prints.";

async function sendRequest(url, options) {
  let response;
  try {
    response = await fetch(url, options);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error(CONNECTION_ERROR);
  }
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

export function formatUrl(path, parameters = {}) {
  return `api/${path}?${new URLSearchParams(parameters)}`;
}

export async function getJson(path, parameters, signal) {
  return (await sendRequest(formatUrl(path, parameters), { signal })).json();
}

export async function getBlob(path, parameters) {
  return (await sendRequest(formatUrl(path, parameters))).blob();
}

export async function postJson(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return (await sendRequest(formatUrl(path), { method: "POST", headers, body: JSON.stringify(body), signal })).json();
}

/** Return the parameters that identify `row` in a request. */
export function getRowKey({ uri, part }) {
  return part === undefined ? { uri } : { uri, part };
}

/** Send a change to `row`. The server refuses it if the row no longer has that image. */
export function postChange(path, row, values) {
  return postJson(path, { ...getRowKey(row), content_hash: row.content_hash, ...values });
}

/** Return a function that runs asynchronous tasks one at a time, in the order of its calls. */
export function createTaskQueue() {
  let lastTask = Promise.resolve();
  return (task) => {
    const result = lastTask.then(task);
    lastTask = result.catch(() => {});
    return result;
  };
}

const sharedResponses = new Map();

/** Return the response of a route without parameters, which is fetched once for each version of the table. */
export function getSharedJson(path) {
  if (!sharedResponses.has(path)) {
    const response = getJson(path);
    response.catch(() => sharedResponses.delete(path));
    sharedResponses.set(path, response);
  }
  return sharedResponses.get(path);
}

export function clearSharedResponses() {
  sharedResponses.clear();
}
