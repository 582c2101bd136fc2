// A row as a thumbnail with a caption, for the grid and the strips, and the badges that describe a row.
import { formatUrl, getRowKey } from "./api.js";
import { createElement, createSvgElement } from "./dom.js";
import { formatName } from "./format.js";

export const FLAG_NAMES = ["low_confidence", "touches_frame", "several_components", "tiny"];
const NAME_SUFFIX_LENGTH = 9; // characters that stay visible when a name is truncated, as names differ most at the end

export function createBadge(text, style = "") {
  return createElement("span", { class: `badge ${style}` }, text);
}

/** Return the badges for the status of `row`, the user's changes to it, and its flags. */
export function createBadges(row) {
  const hasStatusBadge = !["ok", "excluded"].includes(row.status);
  return [
    hasStatusBadge && createBadge(formatName(row.status), row.status === "error" ? "error" : "warning"),
    row.excluded && createBadge("excluded", "error"),
    row.corrected && createBadge("corrected", "success"),
    ...FLAG_NAMES.map((name) => row[name] && createBadge(formatName(name))),
  ];
}

function createPlaceholder(text) {
  return createElement("span", { class: "tile-placeholder" }, text);
}

/** Return a link to `href` that shows `row`. `caption` is displayed under its name. */
export function createTile(row, href, caption) {
  const image = createElement("img", { alt: "", error: () => image.replaceWith(createPlaceholder("No image")) });
  const isDecodable = row.status !== "error" || row.width;
  if (isDecodable) {
    Object.assign(image, { loading: "lazy", src: formatUrl("image", { ...getRowKey(row), thumbnail: true }) });
  }
  const characters = [...row.image_id];
  return createElement(
    "a",
    { class: row.excluded ? "tile excluded" : "tile", href, title: row.uri },
    createElement(
      "span",
      { class: "tile-image" },
      isDecodable ? image : createPlaceholder(row.error),
      createElement("span", { class: "badges" }, createBadges(row)),
    ),
    createElement(
      "span",
      { class: "tile-name" },
      createElement("span", {}, characters.slice(0, -NAME_SUFFIX_LENGTH).join("")),
      createElement("span", {}, characters.slice(-NAME_SUFFIX_LENGTH).join("")),
    ),
    createElement("span", { class: "tile-caption" }, caption),
  );
}

/** Draw `outline`, an element of the response of the route `outlines`, on `tile`. */
export function setTileOutline(tile, outline) {
  tile.querySelector("svg")?.remove();
  if (!outline) return;
  const path = createSvgElement("path", { class: "layer-outline", d: outline.path });
  const viewBox = `0 0 ${outline.width} ${outline.height}`;
  tile.querySelector(".badges").before(createSvgElement("svg", { viewBox, "aria-hidden": true }, path));
}

/** Return a titled, horizontally scrolling row of `tiles`. */
export function createStrip(title, tiles) {
  return createElement("section", { class: "strip" }, createElement("h2", {}, title), createElement("div", {}, tiles));
}
