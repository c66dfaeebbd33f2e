// Ties the list, the search, the views and the panel together.

const VIEWS = ['Graph', 'Actors', 'Memory'];
const LEGENDS = {
  graph: { data: 'data', control: 'order', call: 'call or next trip' },
  actors: { data: 'data', control: 'control', partial: 'partial', call: 'branch id', result: 'result' },
};

const canvases = {};
const remembered = new URLSearchParams(location.hash.slice(1));
let selected = null;
let isInBox = () => false;
let isBoxFound = () => true;

const rows = report.units.map((unit, number) => {
  const row = button(`row ${unit.kind}`, () => selectUnit(number, true),
    headOf(number, true), note(unit.note), unit.lines.map(sourceLine),
    meter(slowest && secondsOf(unit) / slowest));
  const words = [`#${number}`, unit.kind, unit.title, unit.sources, unit.routines, unit.rows.map((r) => r[1])];
  return { row, number, seconds: secondsOf(unit), text: words.flat(2).join(' ').toLowerCase() };
});

function selectUnit(number, reveals) {
  selected = number;
  remember({ unit: number, box: null });
  choose((box) => number !== null && (box.unit === number || box.members.includes(number)), reveals);
  if (number === null) return showOverview();
  showUnit(number);
  rows.find((each) => each.number === number).row.scrollIntoView({ block: 'nearest' });
}

function selectBox(box, reveals) {
  if (box.unit !== null) return selectUnit(box.unit, reveals);
  selected = null;
  const diagram = report.graph.boxes.includes(box) ? 'graph' : 'actors';
  remember({ unit: null, box: `${diagram}-${report[diagram].boxes.indexOf(box)}` });
  choose((other) => other === box, reveals);
  showBox(box);
}

// The address holds the view and the selection, so a reload or a copied link keeps them.
function remember(changes) {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) state.delete(name);
    else state.set(name, value);
  }
  history.replaceState(null, '', `#${state}`);
}

function restore(showNamedView) {
  showNamedView(VIEWS.find((name) => name === remembered.get('view')) || VIEWS[0]);
  const number = report.units.findIndex((_, n) => String(n) === remembered.get('unit'));
  const [, diagram, place] = /^(graph|actors)-(\d+)$/.exec(remembered.get('box')) || [];
  const box = diagram && report[diagram].boxes[place];
  if (box) selectBox(box, true);
  else selectUnit(number < 0 ? null : number, true);
}

function choose(test, reveals) {
  isInBox = test;
  for (const { row, number } of rows) row.classList.toggle('selected', number === selected);
  for (const [id, canvas] of Object.entries(canvases)) canvas.select(test, reveals && !byId(id).hidden);
  for (const block of document.querySelectorAll('.block')) {
    block.classList.toggle('selected', block.dataset.unit === String(selected));
  }
}

function search() {
  const words = byId('search').value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (text) => words.every((word) => text.includes(word));
  const found = new Set(rows.filter(({ text }) => matches(text)).map(({ number }) => number));
  for (const { row, number } of rows) row.hidden = !found.has(number);
  byId('count').textContent = words.length ? `${found.size} of ${rows.length} match` : counted(rows.length, 'item');
  isBoxFound = (box) => found.has(box.unit) || box.members.some((number) => found.has(number)) ||
    matches(`${box.title} ${box.note}`.toLowerCase());
  for (const canvas of Object.values(canvases)) canvas.highlight(isBoxFound);
}

// Moves through the list as it is shown. If that is empty, an input or a branch may still match.
function step(by) {
  const shown = rows.filter(({ row }) => !row.hidden);
  const next = shown.at((shown.findIndex(({ number }) => number === selected) + by) % shown.length);
  const box = report.graph.boxes.find(isBoxFound);
  if (next) selectUnit(next.number, true);
  else if (box) selectBox(box, true);
}

// A view is drawn when it is first shown, since it needs to know its size.
function showView(name) {
  const id = name.toLowerCase();
  remember({ view: name });
  for (const view of document.querySelectorAll('.view')) view.hidden = view.id !== id;
  if (id === 'memory' && !byId(id).children.length) drawMemory(byId(id));
  if (id !== 'memory') canvases[id] ||= new Canvas(byId(id), report[id], selectBox);
  const kinds = new Set((report[id].links || []).map(({ kind }) => kind));
  byId('legend').replaceChildren(...Object.entries(LEGENDS[id] || {})
    .filter(([kind]) => kinds.has(kind) && kinds.size > 1)
    .map(([kind, text]) => element('span', '',
      shape('svg', {}, shape('path', { class: `link ${kind}`, d: 'M0 4H20' })), text)));
  search();
  choose(isInBox, true);
}

const fallbacks = report.units.filter(({ kind }) => kind === 'host').length;
const sources = new Set(report.units.flatMap((unit) => unit.sources.map(String)));
document.title = `${report.name} · Plait report`;
byId('name').textContent = report.name;
byId('figures').append(...figures([
  [report.isModel ? 'Nodes that compute' : 'Lines that compute', sources.size.toLocaleString('en')],
  ['Kernels', report.kernels.toLocaleString('en')],
  ['Host fallbacks', String(fallbacks), fallbacks ? 'alarm' : ''],
  ['Trial run', report.failure ? 'failed' : duration(report.seconds), report.failure ? 'alarm' : ''],
  ['Peak memory', byteSize(report.peakBytes)],
  ['Weights', byteSize(report.weightBytes)],
]));
chooser(byId('order'), ['Slowest', 'In order'], (name) => {
  rows.sort((a, b) => (name === 'Slowest' && b.seconds - a.seconds) || a.number - b.number);
  byId('list').replaceChildren(...rows.map(({ row }) => row));
})('Slowest');
restore(chooser(byId('tabs'), VIEWS, showView));

byId('search').addEventListener('input', search);
addEventListener('keydown', (event) => {
  const isTyping = event.target === byId('search');
  if (event.target.tagName === 'SELECT') return;
  if (event.key.startsWith('Arrow') && event.target.matches('pre, .scroll')) return;
  if (event.key === '/' && !isTyping) byId('search').focus();
  else if (event.key === 'ArrowDown' || (event.key === 'Enter' && isTyping)) step(1);
  else if (event.key === 'ArrowUp') step(selected === null ? 0 : -1);
  else if (event.key === 'Escape' && !(isTyping && event.target.value)) selectUnit(null);
  else return;
  event.preventDefault();
});
