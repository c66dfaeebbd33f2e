// The panel at the right: the whole program, one kernel, or one other box.

const LISTINGS = { 'Graph IR': 'ops', 'Loop IR': 'loops', 'Assembly': 'assembly' };
const TOKENS = {
  comment: /\s#\s.*|^#.*/,
  keyword: /^\S+:$|\b(?:routine|function|region|for|in|if|else|rarely|repeat|return|break)\b/,
  verb: /(?<== )\w+|(?<=^\s+)[a-z]\w*/,
  register: /[%$][a-z]*\d+\w*|%\w+/,
  literal: /(?<![\w.])-?\d[\d.]*(?:e[-+]?\d+)?\b/,
};
const TOKEN = new RegExp(
  Object.entries(TOKENS).map(([name, pattern]) => `(?<${name}>${pattern.source})`).join('|'), 'g');

let lastListing = 'Loop IR';

function section(title, ...children) {
  const content = children.flat().filter(Boolean);
  return content.length ? element('section', '', element('h3', '', title), content) : '';
}

// It takes the focus when it is clicked, and then the arrow keys scroll it.
function scrolling(made) {
  made.tabIndex = 0;
  return made;
}

function jump(number, why) {
  return button(`jump ${report.units[number].kind}`, () => selectUnit(number, true),
    headOf(number, true), element('span', 'why', why));
}

function showOverview() {
  const byKind = new Map();
  for (const unit of report.units.filter((each) => each.time)) {
    const [count, seconds] = byKind.get(unit.kind) || [0, 0];
    byKind.set(unit.kind, [count + 1, seconds + unit.time.seconds]);
  }
  const bar = (kind, title, detail, seconds, line) => element('div', `jump ${kind}`,
    element('div', 'head', element('span', 'dot'), element('span', 'title', title), note(detail),
      element('span', 'time', `${duration(seconds)} · ${percent(seconds / report.seconds)}`)),
    sourceLine(line), meter(seconds / report.seconds));
  const reasons = new Map();
  for (const [way, , reason] of report.units.flatMap((unit) => unit.neighbours)) {
    if (way === 'to') reasons.set(reason, (reasons.get(reason) || 0) + 1);
  }
  byId('details').replaceChildren(
    element('h2', '', 'Overview'),
    element('p', '', 'Times are those of one trial run. Select a kernel for its ops, schedule and code.'),
    section('The trial run failed', report.failure && element('pre', '', report.failure)),
    section('Host fallbacks', report.units.map((unit, number) =>
      unit.kind === 'host' && jump(number, `${unit.note}: ${unit.rows[0][1]}`))),
    section('Time by pattern', [...byKind].sort((a, b) => b[1][1] - a[1][1]).map(
      ([kind, [count, seconds]]) => bar(kind, kind, `×${count}`, seconds))),
    section('Loops and functions', report.flow.slice(0, 30).map((each) =>
      bar('loop', each.name || each.kind, each.origin, each.seconds, each.line))),
    section('Why neighbours were not fused', reasons.size && facts(
      [...reasons].sort((a, b) => b[1] - a[1]).map(([why, count]) => [counted(count, 'pair'), why]),
      'counts')),
  );
}

function showUnit(number) {
  const unit = report.units[number];
  const { time } = unit;
  const rate = (amount) => (amount / time.seconds / 1e9).toFixed(1);
  const ran = time && time.launches && time.seconds;
  show(unit.kind, unit.title, `#${number}`,
    ran && element('dl', 'tiles', figures([
      ['Time', duration(time.seconds)],
      ['Share', percent(time.seconds / report.seconds)],
      time.launches > 1 && ['Runs', time.launches.toLocaleString('en')],
      time.flops && ['GFLOP/s', rate(time.flops)],
      time.bytes && ['GB/s', rate(time.bytes)],
      time.limit && [`Of ${time.limit[1]} limit`, percent(time.limit[0])],
    ])),
    section(`Source (${unit.sources.length})`, scrolling(facts(unit.sources, 'scroll'))),
    section('Decisions', facts(unit.rows)),
    section('Not fused with', unit.neighbours.map(([way, other, reason]) =>
      jump(other, `${way === 'from' ? 'Its input' : 'Its reader'}: ${reason}`))),
    unit.ops.length && code(unit));
}

function showBox(box) {
  show(box.kind, box.title, '', element('p', '', box.foot || box.note), facts(box.facts),
    section('Launches, in order', box.members.map((number) =>
      jump(number, report.units[number].note))));
}

function show(kind, title, number, ...children) {
  const close = button('time', () => selectUnit(null), 'Overview');
  byId('details').replaceChildren(element('div', kind,
    element('h2', 'head', element('span', 'dot'), title, element('span', 'number', number), close),
    children.filter(Boolean)));
  byId('details').scrollTop = 0;
}

function code(unit) {
  const text = scrolling(element('pre', 'code'));
  let [routine] = unit.routines;
  const routines = dropDown(unit.routines, (n) => {
    routine = unit.routines[n];
    choose(lastListing);
  });
  const tabs = element('span', 'switch');
  const choose = chooser(tabs, routine ? Object.keys(LISTINGS) : ['Graph IR'], (name) => {
    if (routine) lastListing = name;
    routines.hidden = name === 'Graph IR';
    const lines = routines.hidden ? unit.ops : report.listings[routine][LISTINGS[name]];
    text.replaceChildren(...lines.map(coloured));
  });
  choose(routine ? lastListing : 'Graph IR');
  return element('div', '', element('div', 'code-bar', tabs, routines), text);
}

function coloured(line) {
  const parts = [];
  let end = 0;
  for (const match of line.matchAll(TOKEN)) {
    const kind = Object.keys(TOKENS).find((name) => match.groups[name] !== undefined);
    parts.push(line.slice(end, match.index), element('span', kind, match[0]));
    end = match.index + match[0].length;
  }
  return element('div', '', parts, line.slice(end));
}
