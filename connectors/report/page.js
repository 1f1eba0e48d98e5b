// Filters and the timeline readout. Without JavaScript the page still shows all content.
const formatNumber = (value) => value.toLocaleString("en-US");
const formatIsoTime = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 19);

// Hide the items that lack a search term in `form`, or for which `matchesFilters` returns false.
function attachFilter(form, items, matchesFilters = () => true) {
  const texts = items.map((item) => item.textContent.toLowerCase());
  const applyFilter = () => {
    const words = form.elements.words.value.toLowerCase().split(/\s+/);
    items.forEach((item, i) => (item.hidden = !(words.every((word) => texts[i].includes(word)) && matchesFilters(item))));
    const visibleCount = items.filter((item) => !item.hidden).length;
    form.querySelector("output").value = visibleCount < items.length ? `${formatNumber(visibleCount)} of ${formatNumber(items.length)}` : "";
  };
  form.hidden = false;
  form.addEventListener("input", applyFilter);
  form.addEventListener("reset", () => setTimeout(applyFilter));
  form.addEventListener("submit", (event) => event.preventDefault());
}

attachFilter(document.querySelector("#fields form"), [...document.querySelectorAll("#fields tbody tr")]);

const filters = document.querySelector("#incidents form");
const unit = filters?.dataset.unit;
if (filters) {
  const { entity, field, from, to } = filters.elements;
  const getBound = (input) => input.valueAsNumber / (unit === "date" ? 1000 : 1); // NaN if empty, which excludes nothing.
  attachFilter(filters, [...document.querySelectorAll(".incident")], ({ dataset }) => {
    const [start, end] = JSON.parse(dataset.span) ?? [];
    return (
      (!entity.value || JSON.parse(dataset.entities).includes(entity.value)) &&
      (!field.value || JSON.parse(dataset.fields).includes(field.value)) &&
      !(end < getBound(from) || Math.floor(start) > getBound(to))
    );
  });
  const openIncident = (hash) => {
    const incident = /^#incident-\d+$/.test(hash) && document.querySelector(hash);
    if (!incident) return;
    if (incident.hidden) filters.reset();
    Object.assign(incident, { open: true, hidden: false }).scrollIntoView();
  };
  for (const marker of document.querySelectorAll(".markers a")) marker.addEventListener("click", () => openIncident(marker.hash));
  openIncident(location.hash);
}

// Expand escalated incidents while printing.
let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll(".incident:not([open]):has(.escalated)")];
  openedForPrint.forEach((incident) => (incident.open = true));
});
addEventListener("afterprint", () => openedForPrint.forEach((incident) => (incident.open = false)));

const chart = document.getElementById("timeline");
if (chart) {
  const [cursor, selection, readout] = ["cursor", "selection", "readout"].map((id) => document.getElementById(id));
  const columns = JSON.parse(chart.dataset.columns);
  const eventsPerColumn = Number(chart.dataset.eventsPerColumn);
  const toPercent = (count) => `${(100 * count) / columns.length}%`;
  const clampColumn = (column) => Math.min(Math.max(column, 0), columns.length - 1);
  const formatTime = (time) => (time >= 3.2e8 && time < 7.3e9 ? `${formatIsoTime(time).replace("T", " ")} UTC` : `${formatNumber(time)} s`);
  let currentColumn = 0;
  let dragStart = null;

  const moveCursor = (column) => {
    currentColumn = clampColumn(column);
    const [alerts, anomalies, maxSurprisal, threshold, time] = columns[currentColumn];
    const first = currentColumn * eventsPerColumn;
    const last = Math.min(first + eventsPerColumn, Number(chart.dataset.events)) - 1;
    readout.textContent = [
      time === null ? "" : formatTime(time),
      first === last ? `event ${formatNumber(first)}` : `events ${formatNumber(first)} to ${formatNumber(last)}`,
      maxSurprisal === null ? "" : `highest surprisal ${maxSurprisal}`,
      threshold === null ? "no threshold yet" : `threshold ${threshold}`,
      `alerts ${formatNumber(alerts)}`,
      chart.dataset.labelled === "1" ? `labelled anomalies ${formatNumber(anomalies)}` : "",
    ].filter(Boolean).join(" · ");
    cursor.hidden = false;
    cursor.style.left = toPercent(currentColumn + 0.5);
  };

  const selectRange = (first, last) => {
    const times = columns.slice(first, last + 2).map((column) => column[4]).filter((time) => time !== null);
    const [start, end] = unit === "event" ? [first * eventsPerColumn, (last + 1) * eventsPerColumn - 1] : [Math.min(...times), Math.max(...times)];
    const scale = unit === "date" ? 1000 : 1;
    if (!Number.isFinite(start)) return;
    filters.elements.from.valueAsNumber = first ? scale * Math.floor(start) : NaN;
    filters.elements.to.valueAsNumber = last < columns.length - 1 ? scale * Math.ceil(end) : NaN;
    filters.dispatchEvent(new Event("input"));
    selection.hidden = false;
    Object.assign(selection.style, { left: toPercent(first), width: toPercent(last + 1 - first) });
  };

  const moveCursorToPointer = (event) => {
    const area = chart.getBoundingClientRect();
    moveCursor(Math.floor(((event.clientX - area.left) / area.width) * columns.length));
  };

  readout.hidden = false;
  chart.addEventListener("pointerdown", (event) => {
    moveCursorToPointer(event);
    dragStart = { column: currentColumn, x: event.clientX };
    chart.setPointerCapture(event.pointerId);
  });
  chart.addEventListener("pointermove", (event) => {
    moveCursorToPointer(event);
    if (filters && dragStart && Math.abs(event.clientX - dragStart.x) > 8) {
      selectRange(Math.min(dragStart.column, currentColumn), Math.max(dragStart.column, currentColumn));
    }
  });
  chart.addEventListener("lostpointercapture", () => (dragStart = null));
  chart.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity }[event.key];
    if (!step) return;
    event.preventDefault();
    moveCursor(currentColumn + step);
  });
  filters?.addEventListener("reset", () => (selection.hidden = true));
  filters?.addEventListener("change", ({ target }) => (selection.hidden ||= ["from", "to"].includes(target.name)));
}
