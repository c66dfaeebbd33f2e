// A diagram that can be dragged and zoomed, with a map of the whole at its side.

class Canvas {
  constructor(holder, diagram, onPick) {
    Object.assign(this, { diagram, x: 0, y: 0, scale: 1 });
    this.boxes = diagram.boxes.map((box) => this.drawBox(box, onPick));
    this.links = diagram.links.map((link) => this.drawLink(link));
    const tip = shape('marker', {
      id: `${holder.id}-tip`, viewBox: '0 0 8 8', refX: 7, refY: 4, orient: 'auto',
      markerWidth: 7, markerHeight: 7, markerUnits: 'userSpaceOnUse',
    }, shape('path', { d: 'M0 0L8 4L0 8z', fill: 'context-stroke' }));
    const wires = shape('svg', { 'marker-end': `url(#${tip.id})` }, shape('defs', {}, tip), this.links);
    tip.firstChild.setAttribute('marker-end', 'none');
    const groups = diagram.groups.map((group) =>
      place(element('div', `group ${group.kind}`, note(group.title)), group));
    this.world = element('div', 'world', groups, wires, this.boxes);
    this.stage = element('div', 'stage', this.world);

    this.marks = diagram.boxes.map(({ kind, x, y, w, h }) =>
      shape('rect', { class: kind, x, y, width: w, height: h }));
    this.window = shape('rect', { class: 'window' });
    const [width, height] = [Math.max(diagram.width, 900), Math.max(diagram.height, 4000)];
    this.minimap = shape('svg', {
      class: 'minimap', preserveAspectRatio: 'none',
      viewBox: `${diagram.width / 2 - width * 0.56} ${-height * 0.01} ${width * 1.12} ${height * 1.02}`,
    }, this.marks, this.window);

    holder.append(this.stage, this.minimap, element('span', 'switch zoom',
      button('', () => this.zoom(1 / 1.4), '−'), button('', () => this.zoom(1.4), '+'),
      button('', () => this.fit(0), 'Fit')));
    this.listen();
    this.fit(0.6);
  }

  drawBox(box, onPick) {
    const unit = report.units[box.unit];
    const title = element('span', 'title', box.title);
    let made = element('div', `box pill ${box.kind}`, title, box.note && note(box.note));
    if (box.foot !== null) {
      const heat = element('div', 'heat');
      heat.style.width = `${unit && slowest ? 100 * secondsOf(unit) / slowest : 0}%`;
      const head = unit ? headOf(box.unit) : element('div', 'head', title);
      if (unit) head.firstChild.textContent = box.title;
      const rows = box.chips.map((row) =>
        element('div', 'chips', row.map((chip) => element('span', 'chip', chip))));
      made = element('div', `box card ${box.kind}`, head, note(box.note), box.lines.map(sourceLine), rows,
        element('div', 'foot', box.foot), heat);
    }
    made.addEventListener('click', () => this.hasMoved || onPick(box));
    return place(made, box);
  }

  // A link that was left out of the layout has no path, and swings out to the side.
  drawLink({ from, to, kind, path }) {
    const [a, b] = [this.diagram.boxes[from], this.diagram.boxes[to]];
    const side = (box, reach) => [box.x + box.w + reach, box.y + box.h / 2];
    const [first, ...rest] = path || [side(a, 0), side(a, 160), side(b, 160), side(b, 0)];
    return shape('path', { class: `link ${kind} ${path ? '' : 'far'}`, d: `M${first}C${rest.join(' ')}` });
  }

  listen() {
    const drag = (target, move) => target.addEventListener('pointerdown', (down) => {
      this.hasMoved = false;
      const start = { x: this.x - down.clientX, y: this.y - down.clientY };
      const follow = (event) => {
        this.hasMoved ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 4;
        move(event, start);
      };
      follow(down);
      addEventListener('pointermove', follow);
      addEventListener('pointerup', () => removeEventListener('pointermove', follow), { once: true });
    });
    drag(this.stage, (event, start) => this.move(start.x + event.clientX, start.y + event.clientY));
    drag(this.minimap, ({ clientX, clientY }) => {
      const inverse = this.minimap.getScreenCTM().inverse();
      const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(inverse);
      this.centre(x, y);
    });
    this.stage.addEventListener('wheel', (event) => {
      event.preventDefault();
      const { left, top } = this.stage.getBoundingClientRect();
      if (!event.ctrlKey && !event.metaKey) this.move(this.x - event.deltaX, this.y - event.deltaY);
      else this.zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
    }, { passive: false });
  }

  move(x, y, scale = this.scale) {
    Object.assign(this, { x, y, scale });
    this.world.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${scale})`;
    this.world.classList.toggle('distant', scale < 0.25);
    const seen = { x: -x, y: -y, width: this.stage.clientWidth, height: this.stage.clientHeight };
    for (const [name, value] of Object.entries(seen)) this.window.setAttribute(name, value / scale);
  }

  centre(x, y, scale = this.scale) {
    this.move(this.stage.clientWidth / 2 - x * scale, this.stage.clientHeight / 2 - y * scale, scale);
  }

  zoom(factor, x = this.stage.clientWidth / 2, y = this.stage.clientHeight / 2) {
    const scale = Math.min(Math.max(this.scale * factor, 0.005), 2.5);
    const ratio = scale / this.scale;
    this.move(x - (x - this.x) * ratio, y - (y - this.y) * ratio, scale);
  }

  // Shows all of it if that can be done at the scale `least` or above, and otherwise its start.
  fit(least) {
    const { width, height, boxes } = this.diagram;
    const { clientWidth, clientHeight } = this.stage;
    const across = Math.min((clientWidth - 40) / width, 1);
    const whole = Math.min(across, (clientHeight - 40) / height);
    const scale = whole >= least ? whole : Math.max(across, least);
    const top = boxes.reduce((best, box) => (box.y < best.y ? box : best), boxes[0]);
    const middle = scale > across ? top.x + top.w / 2 : width / 2;
    this.move(clientWidth / 2 - middle * scale, 20, scale);
  }

  select(isChosen, reveals) {
    const chosen = this.diagram.boxes.map(isChosen);
    this.boxes.forEach((box, n) => box.classList.toggle('selected', chosen[n]));
    this.diagram.links.forEach(({ from, to }, n) =>
      this.links[n].classList.toggle('lit', chosen[from] || chosen[to]));
    const box = this.diagram.boxes[chosen.indexOf(true)];
    if (!box || !reveals) return;
    // It goes to the middle, as far as that shows no room beyond the diagram's edges.
    const scale = Math.max(this.scale, 0.85);
    const within = (middle, extent, room) => {
      const half = room / 2 / scale - 20;
      return extent < 2 * half ? extent / 2 : Math.min(Math.max(middle, half), extent - half);
    };
    this.centre(within(box.x + box.w / 2, this.diagram.width, this.stage.clientWidth),
      within(box.y + box.h / 2, this.diagram.height, this.stage.clientHeight), scale);
  }

  highlight(isMatch) {
    this.diagram.boxes.forEach((box, n) => {
      const isDim = !isMatch(box);
      for (const each of [this.boxes[n], this.marks[n]]) each.classList.toggle('dim', isDim);
    });
  }
}

function place(made, { x, y, w, h }) {
  Object.assign(made.style, { left: `${x}px`, top: `${y}px`, width: `${w}px`, height: `${h}px` });
  return made;
}
