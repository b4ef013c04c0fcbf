"use strict";
// To prevent XSS, text from crawled sites enters the DOM only through textContent and attributes.

const getElement = (id) => document.getElementById(id);
const manifest = JSON.parse(getElement("manifest").textContent);
const summary = manifest.summary;

const CARDS_PER_PAGE = 240;
const PREFETCH_BLOCK_COUNT = 6;
const MAX_SAMPLE_SEEDS = 3;
const YIELD_INTERVAL_MS = 60;
// Facet name -> heading, in the order in which gallery.py writes a facet combination.
const FACET_HEADINGS = { status: "status", change: "change", source: "source", format: "format",
                         size: "size", label: "label", legible: "legible on" };
const FACET_NAMES = Object.keys(FACET_HEADINGS);
const LEGIBILITY_LABELS = { light: "light only", dark: "dark only", "": "unknown" };

// Each combination has one value per facet, and the number of rows with those values.
const facetCombinations = manifest.facetCombinations.map(([rowCount, ...values]) => {
  const facets = Object.fromEntries(FACET_NAMES.map((name, index) => [name, values[index]]));
  return { ...facets, rowCount, legible: LEGIBILITY_LABELS[facets.legible] ?? facets.legible };
});

const isInSeedList = (facets) => facets.change !== "removed";
// On a first run every row is "new", which does not count as a change.
const isReportableChange = (change) => change !== "same" && (change !== "new" || Boolean(summary.previous));
// View name -> predicate for the facet combinations that the view lists.
const VIEW_PREDICATES = {
  icons: isInSeedList,
  failures: (facets) => isInSeedList(facets) && facets.status !== "ok",
  changes: (facets) => isReportableChange(facets.change),
  shared: isInSeedList,
};

// ---- Block loading

// JSONP callback: each block file is a script that calls this function.
function receive(payload) {
  document.currentScript.payload = payload;
}

function loadBlockFile(prefix, blockIndex) {
  const src = `${manifest.directory}/${prefix}-${blockIndex}.js`;
  return new Promise((resolve, reject) => {
    const script = createElement("script", { src });
    script.onload = () => { script.remove(); resolve(script.payload); };
    script.onerror = () => reject(new Error(`Cannot load ${src}. Reload, and keep gallery/ in the same directory as this page.`));
    document.head.append(script);
  });
}

// Text blocks are cached, so that only the first search reads from disk.
const textBlockCache = [];
function loadTextBlock(blockIndex) {
  return textBlockCache[blockIndex] ??= loadBlockFile("text", blockIndex).then(JSON.parse).then(
    ([combinationIndex, seed, title, detail, hostAliases, sharedIcon]) =>
      ({ combinationIndex, seed, title, detail, hostAliases, sharedIcon }));
}

// `rowIndex` is a row's zero-based index in the run, and `offset` is its index in its block.
const getBlockIndex = (rowIndex) => Math.floor(rowIndex / manifest.rowsPerBlock);
const getBlockOffset = (rowIndex) => rowIndex % manifest.rowsPerBlock;
const parseImage = (fields) => fields && { path: fields[0], width: fields[1], height: fields[2] };

async function loadRows(rowIndexes) {
  const iconBlocks = [];
  return Promise.all(rowIndexes.map(async (rowIndex) => {
    const blockIndex = getBlockIndex(rowIndex), offset = getBlockOffset(rowIndex);
    iconBlocks[blockIndex] ??= loadBlockFile("icons", blockIndex).then((jsonl) => jsonl.split("\n"));
    const [columns, iconLines] = await Promise.all([loadTextBlock(blockIndex), iconBlocks[blockIndex]]);
    const [icon, previousIcon] = JSON.parse(iconLines[offset]).map(parseImage);
    return { ...facetCombinations[columns.combinationIndex[offset]], rowIndex, icon, previousIcon,
             seed: columns.seed[offset], title: columns.title[offset], detail: columns.detail[offset],
             sharedIcon: columns.sharedIcon[offset] };
  }));
}

async function loadRowDetails(rowIndex) {
  const base64 = await loadBlockFile("details", getBlockIndex(rowIndex));
  const compressed = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const jsonl = await new Response(new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
  const [rank, url, finalUrl, checkedAt, iconFields, darkIconFields, candidates, history] =
    JSON.parse(jsonl.split("\n")[getBlockOffset(rowIndex)]);
  const [iconUrl, byteCount, mmh3, sharedBy, fetchedAt] = iconFields ?? [];
  const [darkPath, darkUrl] = darkIconFields ?? [];
  return { rank, url, finalUrl, checkedAt, iconUrl, byteCount, mmh3, sharedBy, fetchedAt, darkPath, darkUrl, candidates, history };
}

function prefetchTextBlocks(startIndex) {
  const endIndex = Math.min(startIndex + PREFETCH_BLOCK_COUNT, manifest.blockCount);
  // Ignore errors here: they are reported when the cached promise is awaited.
  for (let blockIndex = startIndex; blockIndex < endIndex; blockIndex++) loadTextBlock(blockIndex).catch(() => {});
}

async function findRowIndex(seed) {
  for (let blockIndex = 0; blockIndex < manifest.blockCount; blockIndex++) {
    prefetchTextBlocks(blockIndex);
    const offset = (await loadTextBlock(blockIndex)).seed.indexOf(seed);
    if (offset >= 0) return blockIndex * manifest.rowsPerBlock + offset;
  }
  throw new Error("Seed not found in this run.");
}

// ---- Search

const escapeRegExp = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
const parseUrl = (text) => URL.parse(text.includes("://") ? text : `https://${text}`);
const isSubpath = (path, parentPath) => `${path}/`.toLowerCase().startsWith(parentPath.toLowerCase().replace(/\/?$/, "/"));

// Return a predicate for the rows of the site in `term`, or null if `term` is not a URL or a host.
// The scheme and `www.` are ignored. A host with no slash after it may be incomplete, so it matches as a prefix.
function createSitePredicate(term) {
  const url = /[.:]/.test(term) && parseUrl(term);
  if (!url?.host) return null;
  const host = escapeRegExp(url.host.replace(/^www\./, ""));
  const hostBoundary = /[^/:]\//.test(term) ? "(?![\\w.-])" : "";
  const pattern = new RegExp(`(?:^|//|[ @])(?:www\\.)?${host}${hostBoundary}`, "i");
  return (seed, hostAliases) => {
    if (!pattern.test(seed) && !(hostAliases && pattern.test(hostAliases))) return false;
    const seedPath = parseUrl(seed)?.pathname ?? "/";
    return isSubpath(seedPath, url.pathname) || isSubpath(url.pathname, seedPath);
  };
}

function createTermPredicate(term) {
  const pattern = new RegExp(escapeRegExp(term), "i");
  const containsTerm = (text) => text !== null && pattern.test(text);
  const statusMatches = facetCombinations.map(({ status }) => status !== "ok" && containsTerm(status));
  const matchesSite = createSitePredicate(term);
  return (columns, offset) => statusMatches[columns.combinationIndex[offset]] || containsTerm(columns.seed[offset])
    || containsTerm(columns.title[offset]) || containsTerm(columns.detail[offset])
    || matchesSite?.(columns.seed[offset], columns.hostAliases[offset]);
}

// Return the predicates that a row must satisfy in addition to the facet filters.
function createRowPredicates({ q: searchText = "", icon: hashPrefix }) {
  const predicates = searchText.split(/\s+/).filter(Boolean).map(createTermPredicate);
  return hashPrefix ? [(columns, offset) => columns.sharedIcon[offset]?.startsWith(hashPrefix), ...predicates] : predicates;
}

const matchesFacetFilters = (facets, state) => FACET_NAMES.every((name) => !state[name] || facets[name] === state[name]);
const sumRowCounts = (rowCounts, predicate) =>
  rowCounts.reduce((total, rowCount, index) => predicate(facetCombinations[index]) ? total + rowCount : total, 0);

// The rows that match a state. Blocks are scanned lazily, one at a time.
class ResultSet {
  constructor(state) {
    this.view = state.view;
    this.predicates = createRowPredicates(state);
    this.isCombinationSelected = facetCombinations.map(
      (facets) => VIEW_PREDICATES[state.view](facets) && matchesFacetFilters(facets, state));
    // Per facet combination, the rows that satisfy the predicates. Without predicates, the manifest has the counts.
    this.rowCounts = facetCombinations.map((facets) => this.predicates.length ? 0 : facets.rowCount);
    this.needsFullScan = this.predicates.length > 0 || state.view === "shared";
    this.scannedBlockCount = 0;
    this.rowIndexes = [];  // In the shared view, only the first row of each icon.
    this.iconGroups = new Map();  // Shared view only: each icon's domain count, row count and first seeds.
  }

  get isComplete() {
    return this.scannedBlockCount === manifest.blockCount || this.rowIndexes.length === this.totalCount;
  }

  // Undefined until the scan ends, if a full scan is needed.
  get totalCount() {
    if (this.needsFullScan) return this.scannedBlockCount === manifest.blockCount ? this.rowIndexes.length : undefined;
    return this.rowCounts.reduce((total, rowCount, index) => this.isCombinationSelected[index] ? total + rowCount : total, 0);
  }

  async scanNextBlock() {
    if (this.scannedBlockCount || this.needsFullScan) prefetchTextBlocks(this.scannedBlockCount);
    const columns = await loadTextBlock(this.scannedBlockCount);
    const firstRowIndex = this.scannedBlockCount * manifest.rowsPerBlock;
    columns.combinationIndex.forEach((combinationIndex, offset) => {
      if (this.predicates.length) {
        if (!this.predicates.every((predicate) => predicate(columns, offset))) return;
        this.rowCounts[combinationIndex] += 1;
      }
      if (!this.isCombinationSelected[combinationIndex]) return;
      if (this.view !== "shared") this.rowIndexes.push(firstRowIndex + offset);
      else if (columns.sharedIcon[offset]) this.addToIconGroup(columns.sharedIcon[offset], columns.seed[offset], firstRowIndex + offset);
    });
    if (++this.scannedBlockCount === manifest.blockCount && this.view === "shared") {
      this.rowIndexes = [...this.iconGroups.values()].sort((a, b) => b.domainCount - a.domainCount).map((group) => group.rowIndex);
    }
  }

  addToIconGroup(sharedIcon, seed, rowIndex) {
    let group = this.iconGroups.get(sharedIcon);
    if (!group) {
      const [hashPrefix, domainCount] = sharedIcon.split(" ");
      group = { hashPrefix, domainCount: Number(domainCount), rowIndex, rowCount: 0, sampleSeeds: [] };
      this.iconGroups.set(sharedIcon, group);
    }
    if (++group.rowCount <= MAX_SAMPLE_SEEDS) group.sampleSeeds.push(seed);
  }
}

// ---- State. It is stored in the URL fragment, so that reload, Back and shared links work.

// The keys of `state` are the public URL parameters: these, `view`, `site` and `ground` (the background).
const FILTER_PARAMETERS = [...FACET_NAMES, "icon", "q"];
let state = {};

function parseUrlState() {
  const parameters = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { ...parameters, view: Object.hasOwn(VIEW_PREDICATES, parameters.view) ? parameters.view : "icons" };
}

function buildFragment(stateUpdates) {
  const entries = Object.entries({ ...state, ...stateUpdates });
  return `#${new URLSearchParams(entries.filter(([name, value]) => value && (name !== "view" || value !== "icons")))}`;
}

// `historyState` records what created the history entry: "typing", or the row index of a clicked card.
function updateState(stateUpdates, historyState = null) {
  const fragment = buildFragment(stateUpdates);
  if (fragment === buildFragment({})) return;
  // All keystrokes of one search share one history entry.
  if (historyState === "typing" && history.state === "typing") history.replaceState(historyState, "", fragment);
  else history.pushState(historyState, "", fragment);
  renderPage();
}

// ---- Cards

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

const createTextElement = (tag, text) => text && createElement(tag, { textContent: text });
const formatNumber = (value) => value.toLocaleString("en");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatTimestamp = (timestamp) => timestamp?.replace("T", " ").replace("Z", " UTC");
const formatImageInfo = (format, width, height) => format === "svg" || !width ? format : `${format} ${width}×${height}`;
const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

function createImage(path, sizePx) {
  const element = path ? createElement("img", { loading: "lazy", alt: "", src: path })
    : createElement("span", { className: "placeholder" });
  if (sizePx) element.style.setProperty("--icon-size", `${sizePx}px`);
  return element;
}

// A card is a link, so that keyboard navigation and "open in a new tab" work.
function createCard(stateUpdates, historyState, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    updateState(stateUpdates, historyState);
  };
  return createElement("a", { href: buildFragment(stateUpdates), onclick }, ...children);
}

// Insert <wbr> before each dot, slash and port, so that a long seed wraps there if possible.
const createSeedLabel = (seed) =>
  createElement("b", {}, ...seed.split(/(?<=\w)(?=[./]|:\d)/).flatMap((part) => [part, createElement("wbr")]));
const createSiteCard = (row, ...children) => createCard({ site: row.seed }, row.rowIndex, ...children);

// View name -> function that creates the card of a row.
const CARD_FACTORIES = {
  icons: (row) => createSiteCard(row, createElement("figure", {}, createImage(row.icon?.path)), createSeedLabel(row.seed),
    createTextElement("small", row.icon ? formatImageInfo(row.format, row.icon.width, row.icon.height) : row.status),
    createTextElement("small", joinParts(row.change === "stale" ? "stale" : row.source, row.label))),

  failures: (row) => createSiteCard(row, createSeedLabel(row.seed),
    createTextElement("span", row.status), createTextElement("small", row.detail)),

  changes(row) {
    const [before, after] = { stale: [row.icon, row.icon], removed: [row.icon, null] }[row.change] ?? [row.previousIcon, row.icon];
    const cause = row.change !== "removed" && (row.detail ?? (row.status !== "ok" && row.status));
    return createSiteCard(row, createElement("figure", {}, createImage(before?.path), "→", createImage(after?.path)),
      createSeedLabel(row.seed), createTextElement("small", cause ? `${row.change}: ${cause}` : row.change));
  },

  shared(row, resultSet) {
    const { hashPrefix, domainCount, rowCount, sampleSeeds } = resultSet.iconGroups.get(row.sharedIcon);
    return createCard({ view: "icons", icon: hashPrefix }, null, createElement("figure", {}, createImage(row.icon.path)),
      createTextElement("b", joinParts(formatCount(domainCount, "domain"), rowCount !== domainCount && formatCount(rowCount, "seed"))),
      createTextElement("small", row.label),
      createTextElement("small", sampleSeeds.join(", ") + (rowCount > sampleSeeds.length ? ", …" : "")));
  },
};

// ---- Result list

let currentResultSet = null, renderingResultSet = null, cardLimit = 0;
const resultList = getElement("results");

// Render cards up to `cardLimit`, and continue to scan until the total count is known.
async function renderResults() {
  const resultSet = currentResultSet;
  if (renderingResultSet === resultSet) return;
  renderingResultSet = resultSet;
  resultList.ariaBusy = true;
  try {
    let lastYieldAt = performance.now();
    while (currentResultSet === resultSet) {
      const pendingRowIndexes = resultSet.rowIndexes.slice(resultList.childElementCount, cardLimit);
      const needsRows = !resultSet.isComplete && (resultSet.needsFullScan || resultSet.rowIndexes.length < cardLimit);
      const shouldYield = performance.now() - lastYieldAt > YIELD_INTERVAL_MS;
      if (pendingRowIndexes.length && (!needsRows || shouldYield)) {
        const rows = await loadRows(pendingRowIndexes);
        if (currentResultSet === resultSet) resultList.append(...rows.map((row) => CARD_FACTORIES[resultSet.view](row, resultSet)));
      } else if (!needsRows) {
        return renderCounts();
      }
      if (shouldYield && currentResultSet === resultSet) {
        // Cached blocks resolve as microtasks, so yield to the event loop to let it handle key presses.
        renderTotalCount();
        await new Promise((resolve) => setTimeout(resolve));
        lastYieldAt = performance.now();
      }
      if (needsRows) await resultSet.scanNextBlock();
    }
  } catch (error) {
    if (currentResultSet === resultSet) getElement("total").textContent = error.message;
  } finally {
    if (renderingResultSet === resultSet) [renderingResultSet, resultList.ariaBusy] = [null, false];
  }
}

function renderTotalCount() {
  const { totalCount, view, scannedBlockCount } = currentResultSet;
  const emptyMessage = FILTER_PARAMETERS.some((name) => state[name]) ? "Nothing matches"
    : { icons: "No seeds", failures: "No failures", shared: "No two domains serve the same icon",
        changes: summary.previous ? "Nothing changed" : "No earlier run to compare with" }[view];
  getElement("total").textContent = totalCount === undefined ? `Searching… ${Math.floor(100 * scannedBlockCount / manifest.blockCount)}%`
    : totalCount ? formatCount(totalCount, view === "shared" ? "shared icon" : "seed") : emptyMessage;
}

function renderCounts() {
  const cardCount = resultList.childElementCount, { totalCount } = currentResultSet;
  const showMoreButton = getElement("show-more"), isLastPage = cardCount === totalCount;
  renderTotalCount();
  getElement("card-count").textContent = isLastPage ? "" : `${formatNumber(cardCount)} of ${formatNumber(totalCount)}`;
  // The focused button is about to be hidden, so move the focus to the first card of the last page.
  if (isLastPage && document.activeElement === showMoreButton) resultList.children[cardLimit - CARDS_PER_PAGE]?.focus();
  showMoreButton.hidden = isLastPage;
  renderFacetCounts();
}

// ---- Filters

// Return the view and the row count that selecting `value` leads to. Keep the view if it has matching rows.
function previewFacetSelection(name, value) {
  const nextState = { ...state, [name]: value };
  const preferredView = name === "change" && isReportableChange(value) ? "changes" : state.view === "shared" ? "icons" : state.view;
  for (const view of [preferredView, "icons"]) {
    const rowCount = sumRowCounts(currentResultSet.rowCounts,
      (facets) => facets[name] === value && VIEW_PREDICATES[view](facets) && matchesFacetFilters(facets, nextState));
    if (rowCount) return { view, rowCount };
  }
  return { view: state.view, rowCount: 0 };
}

function createFacetSection([name, heading]) {
  const rowCounts = new Map(name === "size" ? Object.keys(summary.size).map((size) => [size, 0]) : []);
  for (const facets of facetCombinations) {
    if (facets[name]) rowCounts.set(facets[name], (rowCounts.get(facets[name]) ?? 0) + facets.rowCount);
  }
  const values = [...rowCounts.keys()];
  if (name !== "size") values.sort((a, b) => rowCounts.get(b) - rowCounts.get(a));
  const buttons = values.map((value) => {
    const onclick = () => {
      const toggle = getElement("toggle-filters");
      if (toggle.ariaExpanded === "true") {
        toggle.ariaExpanded = false;
        toggle.focus();
      }
      updateState(state[name] === value ? { [name]: null } : { [name]: value, view: previewFacetSelection(name, value).view });
    };
    return createElement("button", { name, value, onclick }, createTextElement("span", value), createElement("span"));
  });
  return values.length && createElement("section", {}, createTextElement("h2", heading), ...buttons);
}

function renderFacetCounts() {
  for (const section of getElement("filters").children) {
    const buttons = [...section.querySelectorAll("button")];
    const rowCounts = buttons.map((button) => previewFacetSelection(button.name, button.value).rowCount);
    const totalCount = rowCounts.reduce((a, b) => a + b, 0) || 1;
    buttons.forEach((button, index) => {
      button.lastChild.textContent = formatNumber(rowCounts[index]);
      button.disabled = !rowCounts[index] && state[button.name] !== button.value;
      button.style.setProperty("--bar-width", `${100 * rowCounts[index] / totalCount}%`);
    });
  }
}

function renderActiveFilters() {
  const activeNames = FILTER_PARAMETERS.filter((name) => state[name]);
  const createClearHandler = (names) => () => {
    updateState(Object.fromEntries(names.map((name) => [name, null])));
    (getElement("active-filters").firstChild ?? getElement("views").querySelector("[aria-pressed=true]")).focus();
  };
  const chips = activeNames.map((name) => {
    const text = `${FACET_HEADINGS[name] ?? { q: "search", icon: "icon" }[name]}: ${state[name]}`;
    return createElement("button", { name, textContent: text, ariaLabel: `Clear ${text}`, onclick: createClearHandler([name]) });
  });
  if (activeNames.length) {
    chips.push(createElement("button", { id: "clear-filters", textContent: "Clear all", onclick: createClearHandler(activeNames) }));
  }
  getElement("active-filters").replaceChildren(...chips);
  for (const button of getElement("filters").querySelectorAll("button")) button.ariaPressed = state[button.name] === button.value;
}

// ---- Site dialog

// Only HTTP(S) URLs become links. Any other URL is returned as text.
const createLink = (url) => url && (/^https?:\/\//.test(url)
  ? createElement("a", { href: url, textContent: url, target: "_blank", rel: "noreferrer" }) : url);

function createPreviews(row) {
  const createPreview = (className, path, caption) => createElement("figure", { className },
    ...[16, 32, 64, 128].map((sizePx) => createImage(path, sizePx)),
    createTextElement("figcaption", `${caption}, at 16, 32, 64 and 128 px`));
  return createElement("div", { className: "previews" },
    createPreview("light", row.icon.path, "On light"), createPreview("dark", row.icon.path, "On dark"),
    row.darkPath && createPreview("dark", row.darkPath, "Dark variant"));
}

function createFieldList(row) {
  const sharedIconLink = row.sharedIcon && row.change !== "removed" && createElement("a", {
    href: `#${new URLSearchParams({ ...state.ground && { ground: state.ground }, icon: row.sharedIcon.split(" ")[0] })}`,
    textContent: formatCount(row.sharedBy, "domain") });
  const fields = {
    Title: row.title,
    Rank: row.rank?.toString(),
    URL: createLink(row.url),
    "Final URL": row.finalUrl !== row.url && createLink(row.finalUrl),
    Status: joinParts(row.status, row.change, row.checkedAt && `visited ${formatTimestamp(row.checkedAt)}`),
    Cause: row.detail,
    Icon: row.icon && joinParts(formatImageInfo(row.format, row.icon.width, row.icon.height), formatCount(row.byteCount, "byte"),
      row.source, `fetched ${formatTimestamp(row.fetchedAt)}`),
    "Icon URL": createLink(row.iconUrl),
    "Dark variant": createLink(row.darkUrl),
    Label: row.label,
    "Legible on": row.legible,
    "Shared by": sharedIconLink,
    File: row.icon?.path,
    mmh3: row.mmh3?.toString(),
  };
  return createElement("dl", {}, ...Object.entries(fields).flatMap(
    ([name, value]) => value ? [createTextElement("dt", name), createElement("dd", {}, value)] : []));
}

const createCandidateItem = ([outcome, source, url, ...imageInfo]) => createElement("li", {},
  createTextElement("b", outcome), ` · ${joinParts(source, formatImageInfo(...imageInfo))}`, createTextElement("small", url));

const createHistoryItem = ([timestamp, change, before, after]) => createElement("li", {},
  createImage(parseImage(before)?.path), "→", createImage(parseImage(after)?.path),
  createTextElement("b", change), createTextElement("small", formatTimestamp(timestamp)));

const createListSection = (heading, items, emptyMessage) => createElement("section", { id: heading.toLowerCase() },
  createTextElement("h3", heading), items.length ? createElement("ol", {}, ...items) : createTextElement("p", emptyMessage));

async function renderSiteDialog(seed) {
  const dialog = getElement("site"), body = getElement("site-details");
  if (!seed) return dialog.close();
  getElement("site-name").textContent = seed;
  body.replaceChildren(createTextElement("p", "Loading…"));
  dialog.showModal();
  let children;
  try {
    // A card stores its row index in history.state. Validate it, because the entry may be from another run.
    const storedIndex = history.state;
    const isStoredIndexValid = Number.isInteger(storedIndex) && getBlockIndex(storedIndex) < manifest.blockCount
      && (await loadTextBlock(getBlockIndex(storedIndex))).seed[getBlockOffset(storedIndex)] === seed;
    const rowIndex = isStoredIndexValid ? storedIndex : await findRowIndex(seed);
    const [[cardFields], details] = await Promise.all([loadRows([rowIndex]), loadRowDetails(rowIndex)]);
    const row = { ...cardFields, ...details };
    children = [row.icon?.path && createPreviews(row), createFieldList(row),
      createListSection("Candidates", row.candidates.map(createCandidateItem), "None."),
      createListSection("History", row.history.map(createHistoryItem).reverse(), "No changes recorded.")];
  } catch (error) {
    children = [createTextElement("p", error.message)];
  }
  if (state.site === seed) body.replaceChildren(...children.filter(Boolean));
}

function closeSiteDialog(event) {
  event.preventDefault();
  if (Number.isInteger(history.state)) history.back();
  else updateState({ site: null });
}

// ---- Page

function renderPage() {
  const previousState = state;
  state = parseUrlState();
  document.documentElement.className = state.ground === "dark" ? "dark" : "light";
  getElement("toggle-background").ariaPressed = state.ground === "dark";
  if (state.site !== previousState.site) renderSiteDialog(state.site);
  if (["view", ...FILTER_PARAMETERS].every((name) => state[name] === previousState[name])) return;

  for (const button of getElement("views").children) button.ariaPressed = button.dataset.view === state.view;
  if (getElement("search").value !== (state.q ?? "")) getElement("search").value = state.q ?? "";
  renderActiveFilters();
  resultList.replaceChildren();
  resultList.className = state.view;
  getElement("card-count").textContent = "";
  getElement("show-more").hidden = true;
  scrollTo(0, 0);
  [currentResultSet, cardLimit] = [new ResultSet(state), CARDS_PER_PAGE];
  renderTotalCount();
  if (!currentResultSet.predicates.length) renderFacetCounts();
  renderResults();
}

const iconCountDelta = summary.difference?.icons;
getElement("headline").textContent = `${formatCount(summary.icons, "icon")} for ${formatCount(summary.rows, "seed")}`;
getElement("subtitle").textContent = joinParts(`${(100 * summary.icons / (summary.rows || 1)).toFixed(1)}% covered`,
  `finished ${formatTimestamp(summary.finished_at)}`,
  iconCountDelta != null && `${iconCountDelta < 0 ? "−" : "+"}${formatCount(Math.abs(iconCountDelta), "icon")} since the last run`);
getElement("warnings").append(...(summary.warnings ?? []).map((warning) => createTextElement("p", warning)));
getElement("filters").append(...Object.entries(FACET_HEADINGS).map(createFacetSection).filter(Boolean));

for (const button of getElement("views").children) button.onclick = () => updateState({ view: button.dataset.view });
getElement("search").oninput = () => updateState({ q: getElement("search").value }, "typing");
// Enter or blur ends a search, so that the next keystroke creates a new history entry.
getElement("search").onchange = () => history.replaceState(null, "");
getElement("toggle-background").onclick = () => updateState({ ground: state.ground === "dark" ? null : "dark" });
getElement("toggle-filters").onclick = () => {
  getElement("toggle-filters").ariaExpanded = getElement("toggle-filters").ariaExpanded !== "true";
  scrollTo(0, 0);
};
getElement("show-more").onclick = () => {
  cardLimit = resultList.childElementCount + CARDS_PER_PAGE;
  renderResults();
};
getElement("close-dialog").onclick = getElement("site").oncancel = closeSiteDialog;
// The content fills the dialog, so a click that targets the dialog element is on its backdrop.
getElement("site").onclick = (event) => { if (event.target === getElement("site")) closeSiteDialog(event); };
onpopstate = renderPage;
renderPage();
