"use strict";
// All URLs are relative, so that the page works under any mount path.

const PREVIEW_SIZES_PX = [16, 32, 64, 128];
// Value of the X-Favicon-Match header -> description.
const MATCH_DESCRIPTIONS = {
  path: "the seed with the longest matching path", host: "the same host", moved: "a seed that redirects to this host",
  parent: "a parent domain", fetched: "visited by this service",
};
const getElement = (id) => document.getElementById(id);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
let latestSubmitEvent = null;  // Used to discard the responses to earlier submissions.

async function fetchImage(url, theme, size) {
  // `no-cache` forces revalidation, so that the image is as fresh as the displayed row.
  const response = await fetch(`icon?${new URLSearchParams({ url, size, theme })}`, { cache: "no-cache" });
  const src = URL.createObjectURL(await response.blob());
  return createElement("img", { src, width: size, height: size, alt: `${size} px`, onload: () => URL.revokeObjectURL(src) });
}

function createEndpointLinks(url) {
  const host = encodeURIComponent(URL.parse(url.includes("://") ? url : `https://${url}`)?.host || url);
  const paths = [`icon?url=${encodeURIComponent(url)}&size=32`, `s2/favicons?domain=${host}&sz=32`,
                 `ip3/${host}.ico`, `${host}/icon.png`];
  return paths.map((path) => {
    const { href } = new URL(`./${path}`, location), item = createElement("li");
    item.append(createElement("a", { href, textContent: href }));
    return item;
  });
}

function formatStatusMessage(response, row) {
  if (!response.ok) return row.error;
  const source = `${row.seed} (${MATCH_DESCRIPTIONS[response.headers.get("x-favicon-match")]})`;
  return row.icon ? `The icon of ${source}.` : `No icon for ${source}: ${row.detail ?? row.status}`;
}

document.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  const url = getElement("url").value.trim(), main = document.querySelector("main");
  latestSubmitEvent = event;
  main.hidden = true;
  getElement("status-message").textContent = "Loading…";
  try {
    const response = await fetch(`row?${new URLSearchParams({ url })}`), row = await response.json();
    const hasImages = response.ok || response.status === 404;
    const [lightImages, darkImages] = await Promise.all(["light", "dark"].map(
      (theme) => hasImages ? Promise.all(PREVIEW_SIZES_PX.map((size) => fetchImage(url, theme, size))) : []));
    if (latestSubmitEvent !== event) return;
    getElement("status-message").textContent = formatStatusMessage(response, row);
    getElement("light").replaceChildren(...lightImages);
    getElement("dark").replaceChildren(...darkImages);
    getElement("endpoint-links").replaceChildren(...createEndpointLinks(url));
    getElement("row").textContent = JSON.stringify(row, null, 2);
    main.hidden = !hasImages;
  } catch (error) {
    if (latestSubmitEvent === event) getElement("status-message").textContent = `Request to the service failed: ${error.message}`;
  }
};
