"use strict";
const getElement = id => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const MAX_SEARCH_RESULTS = 50, MAX_CASES_PER_CELL = 5;
const RGB_CHANNEL_BITS = 0b0111, ALPHA_CHANNEL_BIT = 0b1000;

function appendElement(parent, tag, textContent = "", properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), {textContent}, properties));
}

function addCopyButton(element) {
  const text = element.textContent, button = appendElement(element, "button", "Copy", {className: "copy"});
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      getSelection().setBaseAndExtent(element, 0, element, 1);
      button.textContent = "Press Ctrl+C";
    }
  };
}

function addFindingLink(parent, findingNumber) {
  const text = `${findingNumber}. ${data.findings[findingNumber - 1]}`;
  const tag = getElement(`finding-${findingNumber}`) ? "a" : "span";
  appendElement(appendElement(parent, "div"), tag, text, {href: `#finding-${findingNumber}`});
}

// Append the non-empty values of `fields` to `panel`, followed by the rerun and explain commands for `caseName`.
function showCase(panel, caseName, fields, findingNumber) {
  const list = appendElement(panel, "dl", "", {className: "mono"});
  const addField = (label, value) => {
    appendElement(list, "dt", label);
    return appendElement(list, "dd", value);
  };
  for (const [label, value] of Object.entries(fields)) if (value) addField(label, value);
  if (findingNumber) addFindingLink(addField("finding", ""), findingNumber);
  if (data.rerun) addCopyButton(addField("rerun", `${data.rerun[0]} ${caseName} ${data.rerun[1]}`));
  addCopyButton(addField("explain, in the run's directory", `${data.explain} ${caseName} --run .`));
}

// Case search. The tables of failing cases are decompressed on first use.

async function decompressBase64(text) {
  const bytes = Uint8Array.from(atob(text), character => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}
const decompressJson = async text => JSON.parse(new TextDecoder().decode(await decompressBase64(text)));

async function loadSweepFailures(sweep) {
  const columns = {}, pixelDescriptions = await decompressJson(sweep.pixels);
  for (const [name, text] of Object.entries(sweep.columns)) columns[name] = new Uint16Array(await decompressBase64(text));
  const suffixes = sweep.variants.map(variant => variant && `.${variant}`);
  const getError = row => new Float32Array(Uint32Array.of(columns.error[row] << 16).buffer)[0];
  return {
    format: sweep.format,
    columns,
    length: columns.rgb.length,
    getName: row => `${sweep.prefix}.${data.triples[columns.rgb[row]]}.${data.triples[columns.alpha[row]]}${suffixes[columns.variant[row]]}`,
    getFindingNumber: row => columns.finding[row],
    getFields: row => ({
      status: data.statuses[columns.status[row]],
      note: sweep.notes[columns.note[row]],
      mismatch: pixelDescriptions[row] ?? (columns.wrong[row] ? "not stored, because too many cases failed; the rerun command shows it" : ""),
      error: columns.wrong[row] ? `about ${Number(getError(row).toPrecision(2))} ${sweep.unit}` : "",
    }),
  };
}

async function loadScriptFailures() {
  const scripts = await decompressJson(data.scripts);
  return {
    length: scripts.length,
    getName: row => scripts[row][0],
    getFindingNumber: row => scripts[row][2],
    getFields: row => ({status: scripts[row][1], note: scripts[row][3]}),
  };
}

let failureTablesPromise;
const getFailureTables = () => failureTablesPromise ??= Promise.all([...data.sweeps.map(loadSweepFailures), loadScriptFailures()]);

// Return up to `maxCount` + 1 [table, row] pairs that satisfy `predicate`, so that the caller can detect truncation.
async function findFailures(predicate, maxCount) {
  const matches = [];
  for (const table of await getFailureTables()) {
    for (let row = 0; row < table.length && matches.length <= maxCount; row++) if (predicate(table, row)) matches.push([table, row]);
  }
  return matches;
}

function addCaseLinks(parent, matches) {
  for (const [table, row] of matches) appendElement(appendElement(parent, "li"), "a", table.getName(row), {href: `#case=${table.getName(row)}`});
}

async function openCase(caseName) {
  const [match] = await findFailures((table, row) => table.getName(row) === caseName, 0);
  getElement("case").replaceChildren();
  if (!match) return appendElement(getElement("case"), "p", `${caseName} is not among the failing cases.`);
  const [table, row] = match;
  showCase(getElement("case"), caseName, {case: caseName, ...table.getFields(row)}, table.getFindingNumber(row));
}

function formatMatchCount(matchCount) {
  if (matchCount > MAX_SEARCH_RESULTS) return `The first ${MAX_SEARCH_RESULTS} matching cases.`;
  return `${matchCount || "No"} failing case${matchCount === 1 ? " matches" : "s match"}.`;
}

async function searchCases() {
  const readQuery = () => getElement("search").value.trim().toLowerCase();
  const query = readQuery();
  const findingNumber = Number(query.match(/finding:(\d+)/)?.[1]);
  const terms = query.replace(/finding:\d+/, "").split(/[\s*]+/).filter(Boolean);
  const isMatch = (table, row) => (!findingNumber || table.getFindingNumber(row) === findingNumber)
    && terms.every(term => table.getName(row).includes(term));
  const matches = query ? await findFailures(isMatch, MAX_SEARCH_RESULTS) : [];
  if (query !== readQuery()) return;
  getElement("hits").replaceChildren();
  addCaseLinks(getElement("hits"), matches.slice(0, MAX_SEARCH_RESULTS));
  const unlistedNotice = data.unlisted ? ` ${data.unlisted.toLocaleString("en")} more failures are only in results.csv.` : "";
  getElement("hit-count").textContent = query ? formatMatchCount(matches.length) + unlistedNotice : "";
  const exactMatch = matches.find(([table, row]) => table.getName(row) === query) ?? (matches.length === 1 && matches[0]);
  if (exactMatch) await openCase(exactMatch[0].getName(exactMatch[1]));
}

async function handleHashChange() {
  const [, linkType, value] = decodeURIComponent(location.hash).match(/^#(case|search)=(.*)/) ?? [];
  if (!linkType) return;
  if (linkType === "search") getElement("search").value = value;
  await (linkType === "case" ? openCase(value) : searchCases());
  getElement("cases").scrollIntoView();
}

// The matrix of factors by formats.

const factorRows = data.rows.map(row => Object.fromEntries(data.columns.map((name, index) => [name, row[index]])));

async function openMatrixCell(factor, format) {
  const panel = getElement("cell"), rows = factorRows.filter(row => row.factor === factor && row.format === format);
  panel.replaceChildren();
  appendElement(panel, "h3", `${factor} on ${format}`);
  const table = appendElement(appendElement(panel, "div", "", {className: "scroll"}), "table");
  const headerRow = appendElement(table, "tr");
  const titles = ["Slot (parameter)", "Verdict", "Error", "Allowed", "Cases", "Mismatches: this factor", "Other cause", "Known"];
  for (const title of titles) appendElement(headerRow, "th", title);
  for (const row of rows) {
    const tableRow = appendElement(table, "tr"), formatError = error => `${Number(error.toPrecision(3))} ${row.unit}`;
    appendElement(tableRow, "td", row.slot);
    appendElement(tableRow, "td", row.verdict, {className: row.blamed ? "bad" : ""});
    const factorMismatchCount = row.mismatches - row.other_mismatches;
    const values = [formatError(row.worst_error), formatError(row.allowed), row.cases, factorMismatchCount, row.other_mismatches, row.known_mismatches];
    for (const value of values) appendElement(tableRow, "td", value);
  }
  const findingNumbers = [...new Set([...rows.filter(row => row.blamed), ...rows].flatMap(row => row.findings))];
  for (const findingNumber of findingNumbers) addFindingLink(panel, findingNumber);
  const caseList = appendElement(panel, "ul"), factorToken = factor.toLowerCase();
  const tripleUsesFactor = data.triples.map(name => name.split("."))
    .map(([equation, ...factors]) => !["min", "max"].includes(equation) && factors.includes(factorToken));
  const isMatch = ({format: tableFormat, columns}, row) => {
    if (tableFormat !== format) return false;
    // A crash or a timeout has no mismatching channel, and is listed under its RGB factors.
    const isRgbFailure = columns.wrong[row] & RGB_CHANNEL_BITS || !columns.wrong[row];
    const isAlphaFailure = columns.wrong[row] & ALPHA_CHANNEL_BIT;
    return isRgbFailure && tripleUsesFactor[columns.rgb[row]] || isAlphaFailure && tripleUsesFactor[columns.alpha[row]];
  };
  if (findingNumbers.length) addCaseLinks(caseList, (await findFailures(isMatch, MAX_CASES_PER_CELL)).slice(0, MAX_CASES_PER_CELL));
}

// The heat maps of source factor by destination factor, keyed by "format channelGroup equation". A cell is
// [triple, caseCount, mismatchCount, error, allowedError, group, otherTriple, variant, status].

const selectElements = ["format", "channel-group", "equation"].map(getElement), heatMaps = new Map();
for (const [keyPrefix, cells] of Object.entries(data.maps)) {
  for (const cell of cells) {
    const key = `${keyPrefix} ${data.triples[cell[0]].split(".")[0]}`;
    if (!heatMaps.has(key)) heatMaps.set(key, []);
    heatMaps.get(key).push(cell);
  }
}
const heatMapKeys = [...heatMaps.keys()].map(key => key.split(" "));
const countMismatches = key => heatMaps.get(key.join(" ")).reduce((sum, cell) => sum + cell[2], 0);

function selectHeatMapCell([format, channelGroup], [triple, caseCount, mismatchCount, error, allowedError, group, otherTriple, variant, status]) {
  const tripleNames = (channelGroup === "0" ? [triple, otherTriple] : [otherTriple, triple]).map(index => data.triples[index]);
  const caseName = [group, format, ...tripleNames, variant].filter(Boolean).join(".");
  getElement("selected-case").replaceChildren();
  const cell = `${data.triples[triple]}: ${mismatchCount} of ${caseCount} cases fail`;
  showCase(getElement("selected-case"), caseName, {cell, "worst case": caseName, status, error: `${error}, where ${allowedError} is allowed`});
}

// Fill the <select> elements and return the selected key. An unavailable part of `requestedKey` falls back to the first option.
function updateSelectElements(requestedKey) {
  const key = [];
  selectElements.forEach((select, depth) => {
    const mismatchCounts = new Map();
    for (const candidate of heatMapKeys.filter(candidate => key.every((part, index) => part === candidate[index])))
      mismatchCounts.set(candidate[depth], (mismatchCounts.get(candidate[depth]) || 0) + countMismatches(candidate));
    const formatLabel = value => (depth === 1 ? ["RGB", "alpha"][value] : value) + (mismatchCounts.get(value) ? " ✗" : "");
    select.replaceChildren(...[...mismatchCounts.keys()].map(value => new Option(formatLabel(value), value)));
    select.value = mismatchCounts.has(requestedKey[depth]) ? requestedKey[depth] : select.options[0].value;
    key.push(select.value);
  });
  return key;
}

function drawHeatMap(requestedKey) {
  const key = updateSelectElements(requestedKey);
  const cells = new Map(heatMaps.get(key.join(" ")).map(cell => [data.triples[cell[0]], cell]));
  const hasDualSourceCells = [...cells.keys()].some(name => name.includes("src1"));
  const factors = data.factors.filter(factor => hasDualSourceCells || !factor.includes("src1"));
  const table = getElement("map");
  table.replaceChildren();
  const headerRow = appendElement(appendElement(table, "thead"), "tr"), body = appendElement(table, "tbody");
  for (const factor of ["", ...factors]) appendElement(appendElement(headerRow, "th"), "span", factor);
  for (const source of factors) {
    const tableRow = appendElement(body, "tr");
    appendElement(tableRow, "th", source);
    for (const destination of factors) {
      const tableCell = appendElement(tableRow, "td"), cell = cells.get(`${key[2]}.${source}.${destination}`);
      if (!cell) continue;
      const [, caseCount, mismatchCount, error] = cell;
      const errorText = Number(error) < 9.95 ? Number(error).toFixed(1) : ">9";
      appendElement(tableCell, "button", mismatchCount ? "✗" : errorText, {
        className: mismatchCount === caseCount ? "blamed" : mismatchCount ? "known" : "",
        title: `${source}, ${destination}: ${mismatchCount} of ${caseCount} cases fail`,
        onclick: () => selectHeatMapCell(key, cell),
      });
    }
  }
  selectHeatMapCell(key, [...cells.values()].reduce((maxCell, cell) => cell[2] > maxCell[2] ? cell : maxCell));
}

document.querySelectorAll(".command").forEach(addCopyButton);
for (const button of document.querySelectorAll("#matrix button")) {
  button.onclick = () => openMatrixCell(button.dataset.factor, button.dataset.format).then(() => getElement("cell").scrollIntoView({block: "nearest"}));
}
getElement("search").oninput = searchCases;
addEventListener("hashchange", handleHashChange);
handleHashChange();
if (selectElements[0]) {
  for (const select of selectElements) select.onchange = () => drawHeatMap(selectElements.map(element => element.value));
  // Initially show the heat map with the most mismatches. Ties go to the one with the most cells.
  const getPriority = key => countMismatches(key) * 1000 + heatMaps.get(key.join(" ")).length;
  drawHeatMap(heatMapKeys.reduce((bestKey, key) => getPriority(key) > getPriority(bestKey) ? key : bestKey));
}
