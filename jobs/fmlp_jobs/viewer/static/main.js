// The entry point: shows the screen that the address names, and follows changes to the output directory.
import { readAddress } from "./address.js";
import { clearSharedResponses, getJson } from "./api.js";
import { getElement, isPressed, setMessage, showToast } from "./dom.js";
import { showGrid } from "./grid_screen.js";
import { showLabeling } from "./label_screen.js";
import { showLesion } from "./lesion_screen.js";
import { showMaskEditor, showMaskQueue } from "./masks_screen.js";
import { enableShortcuts } from "./shortcuts.js";

const POLL_INTERVAL_MILLISECONDS = 3000;
const SCREENS = new Map([
  ["browse", { element: "grid-screen", link: "browse-link", show: showGrid }],
  ["lesion", { element: "lesion-screen", link: "browse-link", show: showLesion }],
  ["edit", { element: "masks-screen", link: "browse-link", show: showMaskEditor }],
  ["masks", { element: "masks-screen", link: "masks-link", show: showMaskQueue }],
  ["label", { element: "label-screen", link: "label-link", show: showLabeling }],
]);

let controller; // aborts the requests of the screen on display
let currentScreen;

async function showScreen() {
  controller?.abort();
  controller = new AbortController();
  const { signal } = controller;
  const { screen: name, parameters } = readAddress();
  const screen = SCREENS.get(name) ?? SCREENS.get("browse");
  history.replaceState(history.state ?? { hasPreviousScreen: Boolean(currentScreen) }, "");
  for (const element of document.querySelectorAll("main")) element.hidden = element.id !== screen.element;
  for (const link of document.querySelectorAll("#app-header a"))
    link.ariaCurrent = link.id === screen.link ? "page" : null;
  if (screen !== currentScreen) {
    getElement(screen.element).focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  currentScreen = screen;
  document.title = `${getElement(screen.link).textContent} · fmlp`;
  setMessage(getElement("screen-message"), "");
  try {
    await screen.show(parameters, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (screen.show === showGrid) throw error; // the grid shows its own errors, and its filters must stay visible
    getElement(screen.element).hidden = true;
    setMessage(getElement("screen-message"), error.message);
  }
}

/** Refresh the grid when OUT has changed. Other screens would lose the user's zoom or edits. */
async function pollVersion(previousVersion) {
  let version = previousVersion;
  try {
    if (!document.hidden) {
      ({ version } = await getJson("version"));
      setMessage(getElement("connection-warning"), "");
    }
  } catch (error) {
    setMessage(getElement("connection-warning"), error.message);
  }
  setTimeout(pollVersion, POLL_INTERVAL_MILLISECONDS, version);
  if (previousVersion === undefined || version === previousVersion) return;
  clearSharedResponses();
  if (currentScreen.show === showGrid && getElement("results").ariaBusy !== "true") showScreen();
}

for (const button of document.querySelectorAll(".layer-toggle")) {
  const screen = button.closest("main");
  const renderLayer = () => screen.classList.toggle(`hide-${button.dataset.layer}`, !isPressed(button));
  button.addEventListener("click", () => {
    button.ariaPressed = !isPressed(button);
    renderLayer();
    screen.dispatchEvent(new Event("layerchange"));
  });
  renderLayer();
}
addEventListener("unhandledrejection", (event) => {
  if (event.reason.name === "AbortError") event.preventDefault();
  else showToast(event.reason.message, true);
});
addEventListener("hashchange", showScreen);
history.scrollRestoration = "manual";
enableShortcuts();
showScreen();
pollVersion();
