// Shows blobs inline. The server draws only a link; once that scrolls into view, a HEAD request tells its type.

const observer = new IntersectionObserver(
  (entries) => {
    for (const { isIntersecting, target } of entries) {
      if (!isIntersecting) continue;
      observer.unobserve(target);
      show(target);
    }
  },
  { rootMargin: "200px" },
);

export function watchBlobs(root) {
  for (const holder of root.querySelectorAll("[data-blob]")) observer.observe(holder);
}

async function show(holder) {
  const reply = await fetch(holder.dataset.blob, { method: "HEAD" }).catch(() => null);
  if (!reply) return;
  if (reply.status !== 200 || reply.headers.get("x-blob-size") === "0") {
    const text = { 200: "empty", 204: "null" }[reply.status] ?? `not available (${reply.status})`;
    holder.replaceChildren(element("span", { className: "special", textContent: text }));
    return;
  }
  const type = reply.headers.get("content-type").split(";")[0];
  holder.querySelector("a").prepend(`${type} · `);
  const preview = previewOf(type, holder.dataset);
  if (preview) holder.prepend(preview);
}

function previewOf(type, { blob: src, label, player }) {
  const kind = type.split("/")[0];
  if (kind === "image") return element("img", { src, alt: label });
  if (kind === "video") return element("video", { src, preload: "metadata", controls: player !== undefined, ariaLabel: label });
  if (kind === "audio") return element("audio", { src, preload: "none", controls: true, ariaLabel: label });
  return null;
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}
