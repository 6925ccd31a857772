"use strict";
const byId = (id) => document.getElementById(id);
const table = document.querySelector("#tensors table");
const PAGE = 30;
let rows = null;
let limit = PAGE;

function allRows() {
  rows ??= Array.from(table.tBodies[0].rows, (element) => {
    const cells = Array.from(element.cells, (cell) => cell.textContent);
    const bad = element.querySelector(".ts-alarm") !== null;
    return { element, cells, bad, text: cells.join(" ").toLowerCase() };
  });
  return rows;
}

function refresh(newLimit) {
  limit = newLimit;
  const words = byId("query").value.toLowerCase().split(/\s+/);
  const onlyBad = byId("non-finite").checked;
  let found = 0;
  for (const row of allRows()) {
    const passes = (row.bad || !onlyBad) && words.every((word) => row.text.includes(word));
    const hidden = !passes || ++found > limit;
    if (row.element.hidden !== hidden) row.element.hidden = hidden;
  }
  const [some, all] = [found, rows.length].map((count) => count.toLocaleString("en"));
  const count = found < rows.length ? `${some} of ${all} rows match` : `${all} rows`;
  byId("count").textContent = count + (found > limit ? `; the first ${limit} are shown` : "");
  byId("more").hidden = found <= limit;
}

function sortBy(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = header.classList.contains("ts-right")
    ? (a, b) => amount(a) - amount(b)
    : collator.compare;
  allRows().sort((one, other) => {
    const [a, b] = [one, other].map((row) => row.cells[header.cellIndex]);
    return a && b ? sign * compare(a, b) : !a - !b;
  });
  table.tBodies[0].replaceChildren(...rows.map((row) => row.element));
  refresh(PAGE);
}

function amount(text) {
  const power = ["KiB", "MiB", "GiB"].indexOf(text.slice(-3)) + 1;
  return parseFloat(text.replaceAll(",", "")) * 1024 ** power;
}

function search(text) {
  byId("query").value = text;
  byId("non-finite").checked = false;
  refresh(PAGE);
}

function showLine(file, number) {
  const isFile = (box) => box.firstChild.textContent === file;
  const box = Array.from(document.querySelectorAll("#source details")).find(isFile);
  if (!box) return false;
  box.open = true;
  const isLine = (line) => line.firstChild.textContent.trim() === number;
  const line = Array.from(box.querySelectorAll(".ts-line")).find(isLine);
  document.querySelector(".target")?.classList.remove("target");
  line?.classList.add("target");
  (line ?? box).scrollIntoView({ block: "center" });
  return true;
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a")?.dataset ?? {};
  if (link.file && showLine(link.file, link.line)) event.preventDefault();
  if (link.search && table) search(link.search);
});

if (table) {
  byId("query").addEventListener("input", () => refresh(PAGE));
  byId("non-finite").addEventListener("change", () => refresh(PAGE));
  byId("more").addEventListener("click", () => refresh(limit * 4));
  table.addEventListener("click", ({ target }) => {
    if (target.matches("th")) sortBy(target);
    if (target.matches(".ts-name")) search(target.textContent);
  });
  refresh(PAGE);
}
