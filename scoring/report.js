"use strict";

// The DOM holds only one page of errors at a time.
const PAGE_SIZE = 50;
const CONTEXT_LENGTH = 60;

const formatCount = (count) => count.toLocaleString("en");

function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Distributes spans over lines so that no two spans in a line overlap.
function assignLines(spans) {
  const lines = [[]];
  for (const span of spans) {
    const freeLine = lines.find((line) => !line.length || line.at(-1).end <= span.start);
    if (freeLine) freeLine.push(span);
    else lines.push([span]);
  }
  return lines;
}

function renderLine(side, spans, error, contextLength) {
  const { characters } = error.sentence;
  const slice = (start, end) => characters.slice(start, end).join("");
  const from = Math.max(0, error.start - contextLength);
  const to = Math.min(characters.length, error.end + contextLength);
  const text = createElement("span", "text", from ? "…" : "", slice(from, error.start));
  text.lang = "zh";
  let offset = error.start;
  const appendGap = (end) => end > offset && text.append(createElement("span", "gap", slice(offset, end)));
  for (const span of spans) {
    appendGap(span.start);
    const pair = error.selectedPair;
    const isSelected = pair?.start === span.start && pair.end === span.end && pair.labels.includes(span.label);
    const mark = createElement("mark", isSelected ? "selected" : "", slice(span.start, span.end));
    mark.dataset.label = span.label;
    text.append(mark);
    offset = span.end;
  }
  appendGap(error.end);
  text.append(slice(error.end, to), to < characters.length ? "…" : "");
  return createElement("div", `line ${side}`, createElement("span", "side", side), text);
}

function renderError(error, contextLength = CONTEXT_LENGTH) {
  const score = error.scores.length ? `score ${error.scores.join(", ")}` : "";
  const details = [error.sentence.source, `sentence ${error.sentence.number}`, error.kindName, score];
  const location = createElement("div", "location", details.filter(Boolean).join(" · "));
  const item = createElement("li", "", location);
  for (const side of ["gold", "predicted"]) {
    for (const spans of assignLines(error[side])) item.append(renderLine(side, spans, error, contextLength));
  }
  if (error.start > contextLength || error.end + contextLength < error.sentence.characters.length) {
    const expandButton = createElement("button", "", "Full sentence");
    expandButton.addEventListener("click", () => {
      const expandedItem = renderError(error, Infinity);
      item.replaceWith(expandedItem);
      expandedItem.tabIndex = -1;
      expandedItem.focus({ preventScroll: true });
    });
    location.append(expandButton);
  }
  return item;
}

function parseErrors(data) {
  const sentences = new Map();
  for (const [number, text] of Object.entries(data.texts)) {
    // Offsets count code points, and JavaScript's strings count UTF-16 units.
    const characters = Array.from(text);
    sentences.set(Number(number), { number, source: data.locations[number], searchText: text.toLowerCase(), characters });
  }
  const toSpan = ([start, end, label]) => ({ start, end, label });
  return data.errors.map(([number, kind, goldRows, predictedRows, pairRows, scores]) => {
    const pairs = pairRows.map(([start, end, labels]) => ({ start, end, labels }));
    const [gold, predicted] = [goldRows.map(toSpan), predictedRows.map(toSpan)];
    const spans = gold.concat(predicted);
    const start = spans.reduce((minimum, span) => Math.min(minimum, span.start), Infinity);
    const end = spans.reduce((maximum, span) => Math.max(maximum, span.end), 0);
    const sentence = sentences.get(number);
    const searchText = sentence.characters.slice(start, end).join("").toLowerCase();
    return { sentence, kind, kindName: data.kinds[kind], gold, predicted, pairs, scores, start, end, searchText };
  });
}

// A confusion cell counts spans, and one error can contain several, so such an error is listed once for each.
function selectCell(errors, [gold, predicted]) {
  return errors.flatMap((error) =>
    error.pairs
      .filter(({ labels }) => labels[0] === gold && labels[1] === predicted)
      .map((selectedPair) => ({ ...error, selectedPair })),
  );
}

// Applies every filter except the kind, whose options show how many of the remaining errors they select.
function filterErrors(errors, fields) {
  const query = fields.query.value.trim().toLowerCase();
  const [label, scope] = [fields.label.value, fields.scope.value];
  // Cached, so that a long text with many errors is searched once.
  const matchCache = new Map();
  const hasQuery = (target) => {
    if (!matchCache.has(target)) matchCache.set(target, target.searchText.includes(query));
    return matchCache.get(target);
  };
  return errors.filter(
    (error) =>
      (!label || error.pairs.some(({ labels }) => labels.includes(label))) &&
      (!query || hasQuery(scope === "spans" ? error : error.sentence)),
  );
}

class ErrorBrowser {
  constructor(section) {
    this.root = section.querySelector(".browser");
    this.form = this.findElement("form");
    this.status = this.findElement("[role=status]");
    const data = JSON.parse(this.findElement("script").textContent);
    this.kindNames = data.kinds;
    this.errors = parseErrors(data);
    this.form.addEventListener("input", () => this.applyFilters());
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.form.elements.clear.addEventListener("click", () => this.resetFilters(null));
    this.findElement(".previous").addEventListener("click", () => this.movePage(-PAGE_SIZE));
    this.findElement(".next").addEventListener("click", () => this.movePage(PAGE_SIZE));
    for (const cell of section.querySelectorAll("[data-pair]")) {
      cell.addEventListener("click", () => {
        this.resetFilters(JSON.parse(cell.dataset.pair));
        this.root.scrollIntoView();
        this.status.focus({ preventScroll: true });
      });
    }
    this.resetFilters(null);
  }

  findElement(selector) {
    return this.root.querySelector(selector);
  }

  // `cellLabels` is the gold and the predicted label of a confusion cell, or null.
  resetFilters(cellLabels) {
    this.form.reset();
    this.cellLabels = cellLabels;
    this.candidates = cellLabels ? selectCell(this.errors, cellLabels) : this.errors;
    this.applyFilters();
  }

  applyFilters() {
    const errors = filterErrors(this.candidates, this.form.elements);
    for (const option of this.form.elements.kind.options) {
      const selection = errors.filter((error) => !option.value || error.kind === option.value);
      option.textContent = `${this.kindNames[option.value] ?? "all"} (${formatCount(selection.length)})`;
      if (option.selected) this.matchingErrors = selection;
    }
    this.pageStart = 0;
    this.renderPage();
  }

  hasPage(step) {
    return this.pageStart + step >= 0 && this.pageStart + step < this.matchingErrors.length;
  }

  movePage(step) {
    if (!this.hasPage(step)) return;
    this.pageStart += step;
    this.renderPage();
    this.root.scrollIntoView();
  }

  renderPage() {
    const page = this.matchingErrors.slice(this.pageStart, this.pageStart + PAGE_SIZE);
    const numbers = [this.pageStart + 1, this.pageStart + page.length, this.matchingErrors.length];
    const [from, to, total] = numbers.map(formatCount);
    const emptyMessage = this.errors.length ? "No error matches" : "No errors";
    const cell = this.cellLabels ? ` (${this.cellLabels.map((label) => label ?? "no span").join(" → ")})` : "";
    this.status.textContent = (page.length ? `${from} to ${to} of ${total}` : emptyMessage) + cell;
    this.findElement(".errors").replaceChildren(...page.map((error) => renderError(error)));
    // A button with the `disabled` attribute would lose the keyboard focus.
    this.findElement(".previous").ariaDisabled = !this.hasPage(-PAGE_SIZE);
    this.findElement(".next").ariaDisabled = !this.hasPage(PAGE_SIZE);
  }
}

for (const section of document.querySelectorAll("section")) new ErrorBrowser(section);

// Touch screens hide scroll bars, so a table that is wider than its container gets a caption, and keyboard focus.
const overflowObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const overflows = target.scrollWidth > target.clientWidth;
    target.querySelector(".scroll-hint").hidden = !overflows;
    target.tabIndex = overflows ? 0 : -1;
  }
});
for (const container of document.querySelectorAll(".scroll")) overflowObserver.observe(container);
