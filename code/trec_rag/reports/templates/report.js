"use strict";
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
root.classList.add("scripted");

function themes() {
  const button = byId("theme");
  const isDark = () =>
    (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  const label = () => (button.textContent = isDark() ? "Light theme" : "Dark theme");
  // Some browsers deny storage to a page from disk. The choice then lasts for the page.
  try {
    if (localStorage.trecRagTheme) root.dataset.theme = localStorage.trecRagTheme;
  } catch {}
  button.onclick = () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    try {
      localStorage.trecRagTheme = root.dataset.theme;
    } catch {}
    label();
  };
  button.hidden = false;
  label();
}

// The selected sentence is kept in the URL's hash, so links, back and forward all work.
function sentences() {
  const links = all(".sentence");
  const linkTo = (hash) => links.find((link) => link.hash === hash);
  function show(reveal) {
    const asked = linkTo(location.hash);
    const chosen = asked ?? links[0];
    const wide = !matchMedia("(max-width: 52rem)").matches;
    for (const link of links) {
      const source = byId(link.hash.slice(1));
      source.classList.toggle("shown", link === chosen);
      source.classList.toggle("unasked", !asked);
      link.ariaCurrent = link === chosen && (asked || wide) ? "true" : null;
    }
    if (!asked) return;
    const source = byId(asked.hash.slice(1));
    const mark = source.querySelector("mark");
    source.scrollTop = Math.max(0, mark.offsetTop - source.clientHeight / 3);
    asked.focus({ preventScroll: true });
    if (reveal || !wide) asked.scrollIntoView({ block: wide ? "center" : "start" });
    if (wide) mark.scrollIntoView({ block: "nearest" });
  }
  function close() {
    history.pushState(null, "", location.href.split("#")[0]);
    show(false);
  }
  addEventListener("click", (event) => {
    if (event.target.closest(".close")) return close();
    const link = event.target.closest('a[href^="#"]');
    if (!link || !linkTo(link.hash) || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (location.hash !== link.hash) history.pushState(null, "", link.hash);
    show(!links.includes(link));
  });
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && linkTo(location.hash)) return close();
    const place = links.indexOf(document.activeElement);
    const next = place >= 0 && links[place + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    history.replaceState(null, "", next.hash);
    next.scrollIntoView({ block: "nearest" });
    show(false);
  });
  addEventListener("hashchange", () => show(false));
  addEventListener("load", () => show(true));
  show(false);
}

function sort(table, column, descending) {
  const heads = all("thead th", table);
  const numeric = heads[column].classList.contains("n");
  const key = (row) => {
    const text = row.cells[column].dataset.sort ?? row.cells[column].textContent.trim();
    return numeric ? parseFloat(text.replaceAll(",", "")) : text;
  };
  const order = (a, b) => (numeric ? a - b : a.localeCompare(b, "en", { numeric: true }));
  const rows = all("tbody tr", table).map((row) => [key(row), row]);
  // A missing number sorts last in both directions.
  rows.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || (descending ? order(b, a) : order(a, b)));
  table.tBodies[0].append(...rows.map(([, row]) => row));
  heads.forEach((head, n) => (head.ariaSort = n !== column ? null : descending ? "descending" : "ascending"));
}

// The topic table's search, filter and order are kept in the history, so going back restores them.
function tables() {
  const [table, search, filter] = ["table", "search", "filter"].map(byId);
  const view = { search: "", filter: "", sort: null, ...history.state };
  const remember = () => table && history.replaceState(view, "");
  for (const each of all(".sortable")) {
    all("thead th", each).forEach((head, column) => {
      const button = Object.assign(document.createElement("button"), { type: "button" });
      button.append(...head.childNodes);
      head.append(button);
      button.onclick = () => {
        view.sort = [column, head.ariaSort === "ascending"];
        sort(each, ...view.sort);
        remember();
      };
    });
  }
  if (!table) return;
  function narrow() {
    Object.assign(view, { search: search.value, filter: filter?.value ?? "" });
    const words = view.search.toLowerCase().split(/\s+/);
    const rows = all("tbody tr", table);
    for (const row of rows) {
      const text = `${row.cells[0].textContent} ${row.cells[1].textContent}`.toLowerCase();
      const flagged = !view.filter || row.dataset.flags.split("|").includes(view.filter);
      row.hidden = !(flagged && words.every((word) => text.includes(word)));
    }
    byId("count").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
    remember();
  }
  search.value = view.search;
  if (filter) filter.value = view.filter;
  if (view.sort) sort(table, ...view.sort);
  search.parentNode.hidden = false;
  search.parentNode.oninput = narrow;
  addEventListener("hashchange", remember);
  narrow();
}

function folds() {
  const unfold = (hash) => byId(hash.slice(1))?.matches("details") && (byId(hash.slice(1)).open = true);
  addEventListener("hashchange", () => unfold(location.hash));
  unfold(location.hash);
}

themes();
sentences();
tables();
folds();
