// The address's fragment, "#screen?parameters", holds the whole state of a screen, so that it can be shared.

const QUERY_PARAMETERS = ["search", "where", "sort"];

export const PAGE_SIZE = 60;

export function readAddress() {
  const [screen, ...query] = location.hash.slice(1).split("?");
  return { screen, parameters: new URLSearchParams(query.join("?")) };
}

export function formatAddress(screen, parameters = {}) {
  const query = String(new URLSearchParams(parameters));
  return `#${screen}${query && "?"}${query}`;
}

/** Return the search, filters and sort order in `parameters`, with `additions` set. Empty values are omitted. */
export function copyQuery(parameters, additions = {}) {
  const entries = [...parameters].filter(([name]) => QUERY_PARAMETERS.includes(name) && !(name in additions));
  const newEntries = Object.entries(additions).flatMap(([name, values]) =>
    [values].flat().map((value) => [name, value]),
  );
  return new URLSearchParams([...entries, ...newEntries].filter(([, value]) => value !== "" && value !== undefined));
}

/** Return the integer parameter `name`, or undefined if it is absent or negative. */
export function getInteger(parameters, name) {
  const value = Number.parseInt(parameters.get(name));
  return value >= 0 ? value : undefined;
}
