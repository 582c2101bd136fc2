// Keyboard shortcuts, for the review page and the viewer: a key clicks the visible element whose aria-keyshortcuts
// attribute lists it.

const TEXT_ENTRY_SELECTOR = "select, textarea, input:not([type=checkbox], [type=radio], [type=range])";

function formatShortcut(event) {
  const hasControl = event.ctrlKey || event.metaKey;
  return `${hasControl ? "control+" : ""}${hasControl && event.shiftKey ? "shift+" : ""}${event.key}`.toLowerCase();
}

function handleKeydown(event) {
  if (event.altKey || event.target.matches(TEXT_ENTRY_SELECTOR)) return;
  // A held Enter clicks the focused button repeatedly, which would answer for lesions that the user has not seen.
  if (event.repeat && event.key === "Enter") event.preventDefault();
  const shortcut = formatShortcut(event);
  const element = [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (candidate) =>
      candidate.getAttribute("aria-keyshortcuts").toLowerCase().split(" ").includes(shortcut) &&
      candidate.checkVisibility() &&
      !candidate.closest("[inert]"),
  );
  if (!element) return;
  event.preventDefault();
  if (event.repeat && !element.hasAttribute("data-repeatable")) return;
  if (element.matches(TEXT_ENTRY_SELECTOR)) element.focus();
  else element.click();
}

export function enableShortcuts() {
  addEventListener("keydown", handleKeydown);
}
