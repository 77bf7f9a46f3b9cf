// Shows blobs inline. The server draws only a link; once that scrolls into view, a HEAD request tells its type.

const LARGEST_PDF = 64 * 2 ** 20;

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
  const preview = await previewOf(type, Number(reply.headers.get("x-blob-size")), holder.dataset);
  if (preview) holder.prepend(preview);
}

async function previewOf(type, size, { blob: src, thumbnail, label, player, whole }) {
  const kind = type.split("/")[0];
  if (kind === "image") {
    if (whole !== undefined || type === "image/svg+xml") return element("img", { src, alt: label });
    const image = element("img", { src: `${thumbnail}&size=${player === undefined ? 128 : 512}`, alt: label });
    image.addEventListener("error", () => image.remove()); // too large, or a format that cannot be scaled: the link stays
    return image;
  }
  if (kind === "video") return element("video", { src, preload: "metadata", controls: player !== undefined, ariaLabel: label });
  if (kind === "audio") return element("audio", { src, preload: "none", controls: true, ariaLabel: label });
  if (type === "application/pdf" && whole !== undefined && size <= LARGEST_PDF) return pdfViewer(src, label);
  return null;
}

// Browsers show no PDF under the gateway's sandbox. A copy whose type is set here can only ever open as a PDF.
async function pdfViewer(src, title) {
  const copy = new Blob([await (await fetch(src)).blob()], { type: "application/pdf" });
  return element("iframe", { src: URL.createObjectURL(copy), title });
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}
