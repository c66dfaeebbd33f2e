// The two charts of memory: bytes over the trial run, and the map of a segment's slots.

const MARGIN = 70;
const MAX_ARRAYS = 12;

// Returns an empty chart with its axes, and the functions that give a point's place in it.
function chart(holder, height, xEnd, xLabel, most) {
  const width = holder.clientWidth - 44;
  const step = 2 ** Math.ceil(Math.log2(Math.max(most, 4) / 6));
  const steps = Math.ceil(most / step) || 1;
  const x = (value) => MARGIN + (width - MARGIN) * value / xEnd;
  const y = (bytes) => 8 + (height - 30) * (1 - bytes / (steps * step));
  const svg = shape('svg', { class: 'chart', viewBox: `0 0 ${width} ${height}` });
  for (let n = 0; n <= steps; n++) {
    const level = y(n * step);
    svg.append(shape('line', { class: 'grid', x1: MARGIN, x2: width, y1: level, y2: level }),
      shape('text', { x: MARGIN - 8, y: level + 4, 'text-anchor': 'end' }, byteSize(n * step)));
  }
  for (const [share, anchor] of [[0, 'start'], [0.5, 'middle'], [1, 'end']]) {
    const place = { x: x(xEnd * share), y: height - 4, 'text-anchor': anchor };
    svg.append(shape('text', place, xLabel(xEnd * share)));
  }
  return [svg, x, y];
}

function region(classes, bounds, number, text) {
  const unit = report.units[number];
  const hint = unit ? `${unit.title} #${number}: ${unit.note}\n${text}` : text;
  const made = shape('rect', { class: classes, 'data-unit': number, ...bounds }, shape('title', {}, hint));
  if (unit) made.addEventListener('click', () => selectUnit(number, true));
  return made;
}

function drawTimeline(holder) {
  const points = report.memory.timeline;
  const [svg, x, y] = chart(holder, 230, points.at(-1)[0], duration, report.peakBytes);
  const steps = (column) => points.map((point) => `V${y(point[column])}H${x(point[0])}`).join('');
  svg.append(shape('path', { class: 'used', d: `M${x(0)} ${y(0)}${steps(2)}V${y(0)}z` }),
    shape('path', { class: 'held', d: `M${x(0)} ${y(points[0][1])}${steps(1)}` }));
  points.forEach(([end, held, used, number], n) => {
    const left = x(n ? points[n - 1][0] : 0);
    svg.append(region('probe', { x: left, width: x(end) - left, y: 8, height: y(0) - 8 }, number,
      `${byteSize(used)} in use, of ${byteSize(held)} held`));
  });
  return svg;
}

function drawMap(holder, { bytes, units, blocks }) {
  const label = (step) => `launch ${Math.max(Math.round(step), 1)}`;
  const [svg, x, y] = chart(holder, 340, units.length, label, bytes);
  for (const [offset, size, first, last, number, isOutput] of blocks) {
    const bounds = {
      x: x(first), width: x(last + 1) - x(first),
      y: y(offset + size), height: Math.max(y(offset) - y(offset + size), 1),
    };
    svg.append(region(`block ${report.units[number].kind}`, bounds, number,
      `writes ${byteSize(size)}${isOutput ? ', an output of the segment' : ''}`));
  }
  return svg;
}

function listPeak(peak) {
  const rest = report.peakBytes - peak.reduce((sum, [, , bytes]) => sum + bytes, 0);
  const others = rest > report.peakBytes / 20 && element('p', '', `The other ${byteSize(rest)} are ` +
    'idle slots, lists, the arrays of recursive calls, or arrays whose size the data decides.');
  const arrays = peak.slice(0, MAX_ARRAYS).map(([number, type, bytes, isEarlier]) =>
    jump(number, `${byteSize(bytes)}: ${type}${isEarlier ? ', from the trip before' : ''}, ` +
      `written at ${report.units[number].note}`));
  const more = peak.length > MAX_ARRAYS && element('p', '', `And ${peak.length - MAX_ARRAYS} smaller.`);
  return [element('h2', '', 'The arrays at the peak'), element('div', 'peak', arrays, more, others)];
}

function drawMemory(holder) {
  const { timeline, maps, peak } = report.memory;
  holder.append(element('h2', '', 'Memory over time'), element('p', '',
    `The line is what the call holds, ${byteSize(report.peakBytes)} at most. The area is the part ` +
    'that a later kernel still needs. Weights and inputs are not counted.'));
  if (timeline.length) holder.append(drawTimeline(holder));
  if (peak.length) holder.append(...listPeak(peak));
  if (!maps.length) return;
  const shown = element('div', '', drawMap(holder, maps[0]));
  const choices = dropDown(maps.map(({ bytes, units, blocks, slots }) =>
    `${counted(units.length, 'kernel')}: ${counted(blocks.length, 'buffer')}, ` +
    `${slots === null ? 'the whole program' : counted(slots, 'slot')}, ${byteSize(bytes)}`),
  (n) => shown.replaceChildren(drawMap(holder, maps[n])));
  holder.append(element('h2', '', 'The memory plan', choices), element('p', '',
    'Each block is a buffer, from the kernel that writes it to its last reader. Blocks at one ' +
    'height share a slot. A super-kernel has no slots: it takes each array from a heap.'), shown);
}
