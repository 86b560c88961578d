// Fetches the page again every second, and shows it if it has changed.
const main = document.querySelector("main");
const stale = document.getElementById("stale");
let shown = main.innerHTML;

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
  if (response.status === 401) return location.reload();
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (fresh.innerHTML === shown || !getSelection().isCollapsed) return;
  shown = fresh.innerHTML;
  const scrolled = [...main.querySelectorAll("section")].map((section) => section.scrollLeft);
  const focused = main.contains(document.activeElement) && document.activeElement.href;
  main.replaceChildren(...fresh.childNodes);
  main.querySelectorAll("section").forEach((section, index) => (section.scrollLeft = scrolled[index] ?? 0));
  [...main.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

async function keepFresh() {
  if (!document.hidden) stale.hidden = await refresh().then(() => true, () => false);
  setTimeout(keepFresh, 1000);
}

setTimeout(keepFresh, 1000);
