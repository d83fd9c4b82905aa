// Updates the page in place, which keeps the reader's position and outlasts a restart of the server.
const interval = 2000, timeout = 10000;
const pause = document.getElementById("pause"), stale = document.getElementById("stale");
pause.parentElement.hidden = false;

async function update() {
  // fetch refuses a URL that has a user and a password in it.
  const url = location.origin + location.pathname + location.search;
  const response = await fetch(url, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(timeout) });
  const next = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !next.getElementById("stale")) throw new Error("not the status page");
  const focused = document.activeElement.id;
  for (const part of ["main", "time"]) {
    const old = document.querySelector(part), fresh = next.querySelector(part);
    if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
  }
  document.getElementById(focused)?.focus({ preventScroll: true });
}

async function tick() {
  if (!pause.checked && !document.hidden && getSelection().isCollapsed) {
    const message = await update().then(() => "", () => "Can't update, so these figures are old. Still trying.");
    if (stale.textContent !== message) stale.textContent = message;
  }
  setTimeout(tick, interval);
}
setTimeout(tick, interval);
