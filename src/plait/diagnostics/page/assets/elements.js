// The report's data, and the helpers that build elements. Strings only ever become text nodes.

const report = JSON.parse(document.getElementById('data').textContent);
const slowest = report.units.reduce((most, unit) => Math.max(most, secondsOf(unit)), 0);

function byId(id) { return document.getElementById(id); }
function secondsOf(unit) { return unit.time ? unit.time.seconds : 0; }

function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  if (classes) made.className = classes;
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat());
  return made;
}

function button(classes, action, ...children) {
  const made = element('button', classes, ...children);
  made.addEventListener('click', action);
  return made;
}

// Fills `holder` with buttons of which one is pressed. Returns a function that presses one.
function chooser(holder, names, action) {
  const choose = (name) => {
    for (const each of holder.children) each.ariaPressed = String(each.textContent === name);
    action(name);
  };
  holder.replaceChildren(...names.map((name) => button('', () => choose(name), name)));
  return choose;
}

function dropDown(labels, action) {
  const made = element('select', '', labels.map((label) => element('option', '', label)));
  made.addEventListener('change', () => action(made.selectedIndex));
  return made;
}

function figures(pairs) {
  return pairs.filter(Boolean).map(([name, value, classes]) =>
    element('div', classes, element('dt', '', name), element('dd', '', value)));
}

// A name that repeats is given once.
function facts(rows, classes = '') {
  return element('dl', `facts ${classes}`, rows.flatMap(([name, value], n) => [
    element('dt', '', n && !classes && rows[n - 1][0] === name ? '' : name),
    element('dd', '', value),
  ]));
}

function meter(share) {
  const fill = element('div');
  fill.style.width = `${100 * share}%`;
  return element('div', 'meter', fill);
}

// The end of a path tells more than its start, so the style cuts the start of one that is too long.
function note(text) {
  const made = element('div', 'note', element('bdi', '', text));
  made.title = text;
  return made;
}

function sourceLine(text) { return text && element('div', 'line', text); }

function headOf(number, withDot) {
  const unit = report.units[number];
  const time = unit.time && (unit.time.launches ? duration(unit.time.seconds) : 'not run');
  return element('div', 'head', withDot && element('span', 'dot'),
    element('span', 'title', unit.title), element('span', 'number', `#${number}`),
    element('span', 'time', time));
}

function scaled(amount, units) {
  const [scale, unit] = units.find(([least]) => amount >= least) || units.at(-1);
  const number = amount / scale;
  return `${number >= 1000 ? Math.round(number) : Number(number.toPrecision(3))} ${unit}`;
}

function duration(seconds) { return scaled(seconds, [[1, 's'], [1e-3, 'ms'], [1e-6, 'µs']]); }
function byteSize(bytes) {
  return scaled(bytes, [[2 ** 30, 'GiB'], [2 ** 20, 'MiB'], [2 ** 10, 'KiB'], [1, 'B']]);
}
function percent(share) { return `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`; }
function counted(count, noun) { return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`; }
