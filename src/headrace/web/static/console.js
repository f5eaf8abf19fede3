// Keeps the part of a page that is #live up to date. Everything else works without scripts.

let shown = document.getElementById("live")?.outerHTML;

function schedule() {
  const seconds = document.getElementById("live")?.dataset.every;
  if (seconds) setTimeout(refresh, seconds * 1000);
}

async function refresh() {
  // Not while someone is selecting text, which would be lost.
  if (!document.hidden && document.getSelection().isCollapsed) {
    const reply = await fetch(location.href).catch(() => null);
    if (reply?.status === 401) return location.reload();
    document.getElementById("offline").hidden = Boolean(reply?.ok);
    if (reply?.ok) show(new DOMParser().parseFromString(await reply.text(), "text/html"));
  }
  schedule();
}

function show(page) {
  const [old, fresh] = [document, page].map((one) => one.getElementById("live"));
  if (!fresh || fresh.outerHTML === shown) return;
  shown = fresh.outerHTML;
  const focused = old.contains(document.activeElement) && document.activeElement.id;
  const kept = [...old.querySelectorAll("[id]")].map((one) => ({
    id: one.id,
    open: one.open,
    left: one.scrollLeft,
    // A log that was scrolled to its end stays at its end.
    top: one.scrollTop + one.clientHeight >= one.scrollHeight - 1 ? 1e9 : one.scrollTop,
  }));
  old.replaceWith(fresh);
  document.title = page.title;
  for (const { id, open, left, top } of kept) {
    const one = document.getElementById(id);
    if (one && open) one.open = true;
    one?.scrollTo(left, top);
  }
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

schedule();
