#pragma once

#include <string_view>

namespace tsched::detail {

/// The script that draws the streams and the arena on one axis of time. It follows `page_tables`.
inline constexpr std::string_view page_chart = R"js(
const canvas = byId('chart');
const pen = canvas.getContext('2d');
const gutter = 84, axisHeight = 24, rowHeight = 20, laneGap = 7, mapHeight = 340;

/* The part of an axis that is in view. */
class Span {
  constructor(whole, least) { Object.assign(this, {whole: Math.max(whole, least), least}).fit(); }
  fit() { this.show(0, this.whole); }
  show(from, length) {
    this.length = Math.min(Math.max(length, this.least), this.whole);
    this.from = Math.min(Math.max(from, 0), this.whole - this.length);
  }
  zoom(factor, about) {
    const length = Math.max(this.length * factor, this.least);
    this.show(this.from + about * (this.length - length), length);
  }
  move(share) { this.show(this.from + share * this.length, this.length); }
  /* Brings a range into view, zooming in until it fills `share` of it. */
  include(from, length, share) {
    const wanted = Math.max(Math.min(this.length, length / share), 1.2 * length);
    if (wanted !== this.length || from < this.from || from + length > this.from + this.length)
      this.show(from + (length - wanted) / 2, wanted);
  }
  shareOf(value) { return (value - this.from) / this.length; }
  ticks(step) {
    const first = Math.ceil(this.from / step);
    return Array.from({length: Math.floor((this.from + this.length) / step) - first + 1}, (_, i) => (first + i) * step);
  }
}

const times = new Span(plan.predicted, Math.max(0.5, plan.predicted * 1e-7));
const offsets = new Span(most(arena, buffer => buffer.offset + buffer.bytes), 256);
const peakTime = most(arena.filter(buffer => buffer.atPeak), buffer => buffer.start);
const peakBytes = sum(arena.filter(buffer => buffer.atPeak), bytesOf);

let nextTop = axisHeight;
function lane(name, members, rows) {
  const made = {name, members, top: nextTop, height: rows * rowHeight};
  nextTop += made.height + laneGap;
  return made;
}
const criticalLane = lane('critical path', criticalSteps, 1);
nextTop += 3;
const streamLanes = Array.from({length: plan.streams}, (_, stream) => {
  const members = steps.filter(step => step.stream === stream);
  return lane(`stream ${stream}`, members, 1 + most(members, step => step.depth));
});
const lanes = [criticalLane, ...streamLanes];
const mapTop = nextTop + 24;
const height = mapTop + mapHeight + 8;

let width = 0, colours = {}, hovered = null, chosen = null, matches = null, drag = null, isDue = false;
const plotWidth = () => Math.max(width - gutter - 2, 1);
const xOf = us => gutter + times.shareOf(us) * plotWidth();
const yOf = offset => mapTop + (1 - offsets.shareOf(offset)) * mapHeight;

/* Boxes are cut just outside the view, where a canvas is still exact, and are never too thin to see. */
function box(item, top, bottom) {
  const x = Math.max(xOf(item.start), gutter - 4), right = Math.min(xOf(item.end), width + 4);
  if (right < gutter || x > width) return null;
  return {item, x, y: top, w: Math.max(right - x, 0.7), h: Math.max(bottom - top, 0.5)};
}
function stepBox(step, within = streamLanes[step.stream]) {
  const top = within.top + step.depth * rowHeight;
  return box(step, top, top + rowHeight);
}
function bufferBox(buffer) {
  const top = Math.max(yOf(buffer.offset + buffer.bytes), mapTop - 4);
  const bottom = Math.min(yOf(buffer.offset), mapTop + mapHeight + 4);
  return bottom < mapTop || top > mapTop + mapHeight ? null : box(buffer, top, bottom);
}
const stepBoxes = () => lanes.flatMap(each => each.members.map(step => stepBox(step, each))).filter(Boolean);
const bufferBoxes = () => arena.map(bufferBox).filter(Boolean);

function fill(colour, x, y, w, h) {
  pen.fillStyle = colours[colour];
  pen.fillRect(x, y, w, h);
}
function text(colour, words, x, y, align = 'left') {
  Object.assign(pen, {fillStyle: colours[colour], textAlign: align});
  pen.fillText(words, x, y);
}
function clipped(top, bottom, paint) {
  pen.save();
  pen.beginPath();
  pen.rect(gutter, top, plotWidth(), bottom - top);
  pen.clip();
  paint();
  pen.restore();
}

function caption({item, x, y, w, h}, colour) {
  const left = Math.max(x, gutter) + 4, room = x + w - left - 4;
  if (room < 24 || h < 12) return;
  const fits = words => pen.measureText(words).width <= room;
  const parts = [item.title, item.parameter, item.type].filter(Boolean);
  while (parts.length > 1 && !fits(parts.join(' \u00b7 '))) parts.pop();
  let words = parts.join(' \u00b7 ');
  const letters = [...item.title].slice(0, Math.floor(room / 4));
  for (; letters.length && !fits(words); letters.pop()) words = letters.slice(0, -1).join('') + '\u2026';
  if (letters.length > 2 || words.startsWith(item.title)) text(colour, words, left, y + h / 2 + 0.5);
}

/* What is not dimmed: the chosen item and its neighbours, or else the search's matches. */
function brightItems() {
  if (!chosen) return matches;
  return new Set([chosen, ...(isStep(chosen) ? [...chosen.reads, ...chosen.writes, ...chosen.waits] :
    [...chosen.writers, ...chosen.readers])]);
}

function drawBoxes(boxes) {
  const bright = brightItems();
  for (const each of boxes) {
    const {item, x, y, w, h} = each;
    const isBright = !bright || bright.has(item);
    pen.globalAlpha = isBright ? 1 : 0.35;
    fill(item.kind, x, y, w > 3 ? w - 1 : w, h > 3 ? h - 1 : h);
    if (item.critical && y > criticalLane.top) fill('critical', x, y + h - 3, w, 2);
    pen.globalAlpha = isBright ? 1 : 0.6;
    caption(each, isBright ? 'ink' : 'text');
  }
  Object.assign(pen, {globalAlpha: 1, strokeStyle: colours.text, lineWidth: 1.5});
  for (const {item, x, y, w, h} of boxes) {
    if (item === hovered || item === chosen) pen.strokeRect(x, y, Math.max(w - 1, 1), Math.max(h - 1, 1));
  }
}

/* All waits are drawn once few are in view, and otherwise those of the hovered or chosen step. */
function drawWaits() {
  const waits = outerSteps.filter(step => stepBox(step)).flatMap(to => to.waits.map(from => [from, to]));
  const middle = step => streamLanes[step.stream].top + rowHeight / 2;
  for (const [from, to] of waits) {
    const isAtHand = [hovered, chosen].some(item => item === from || item === to);
    if (!isAtHand && waits.length > 40) continue;
    const side = Math.sign(middle(to) - middle(from)) * (rowHeight / 2 - 1);
    const x0 = Math.max(xOf(from.end) - 2, -1e4), x1 = xOf(to.start) + 1;
    const y0 = middle(from) + side, y1 = middle(to) - side;
    Object.assign(pen, {globalAlpha: isAtHand ? 1 : 0.45, fillStyle: colours.text, lineWidth: 1});
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.bezierCurveTo(x0, (y0 + y1) / 2, x1, (y0 + y1) / 2, x1, y1);
    pen.stroke();
    pen.beginPath();
    pen.arc(x1, y1, 2, 0, 2 * Math.PI);
    pen.fill();
  }
}

function drawAxes() {
  const rough = times.length * 110 / plotWidth(), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  const [unit, name] = times.from + times.length < 2e3 ? [1, '\u00b5s'] : [1e3, 'ms'];
  const decimals = Math.max(0, Math.ceil(-Math.log10(step / unit) - 1e-9));
  for (const each of lanes) {
    fill('lane', gutter, each.top, plotWidth(), each.height);
    text(each === criticalLane ? 'critical' : 'quiet', each.name, gutter - 8, each.top + rowHeight / 2, 'right');
  }
  fill('lane', gutter, mapTop, plotWidth(), mapHeight);
  for (const tick of times.ticks(step)) {
    fill('line', Math.round(xOf(tick)), axisHeight - 16, 1, mapTop - axisHeight - 8);
    fill('line', Math.round(xOf(tick)), mapTop, 1, mapHeight);
    const label = `${(tick / unit).toFixed(decimals)} ${name}`;
    if (xOf(tick) < width - 60) text('quiet', label, xOf(tick) + 5, axisHeight - 11);
  }
  text('text', 'arena offset', gutter - 8, mapTop - 14, 'right');
  if (!arena.length) return text('quiet', 'Nothing lies in the arena.', gutter + 12, mapTop + 16);
  const bytesStep = 2 ** Math.ceil(Math.log2(offsets.length / 8));
  const [bytesUnit, bytesName] = byteUnit(Math.min(offsets.from + offsets.length, 8 * bytesStep));
  for (const tick of offsets.ticks(bytesStep)) {
    fill('line', gutter - 4, Math.round(yOf(tick)), plotWidth() + 4, 1);
    text('quiet', `${tick / bytesUnit} ${bytesName}`, gutter - 8, yOf(tick), 'right');
  }
}

function drawPeak() {
  const x = Math.round(xOf(peakTime)), isLate = x > width - 160;
  for (let y = mapTop - 18; y < mapTop + mapHeight; y += 6) fill('text', x, y, 1, 3);
  text('text', `peak: ${size(peakBytes)} in use`, x + (isLate ? -6 : 6), mapTop - 11, isLate ? 'right' : 'left');
}

function draw() {
  isDue = false;
  width = canvas.clientWidth;
  Object.assign(canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, {font: '11px Inter, system-ui, sans-serif', textBaseline: 'middle'});
  drawAxes();
  clipped(axisHeight - 2, nextTop, () => {
    drawBoxes(stepBoxes());
    drawWaits();
  });
  clipped(mapTop, mapTop + mapHeight, () => drawBoxes(bufferBoxes()));
  if (arena.length) clipped(0, height, drawPeak);
}
function redraw() {
  if (!isDue) requestAnimationFrame(draw);
  isDue = true;
}

function choose(item) {
  chosen = item;
  byId('chosen').hidden = !item;
  if (item) byId('chosen').replaceChildren(...details(item, 12));
  redraw();
}
function reveal(item) {
  if (isStep(item) || item.inArena) times.include(item.start, lengthOf(item), 0.06);
  if (item.inArena) offsets.include(item.offset, item.bytes, 0.02);
  choose(item);
  canvas.scrollIntoView({block: 'nearest'});
  canvas.focus({preventScroll: true});
}

/* The box under the pointer, or else one within three pixels. */
function itemAt({offsetX, offsetY}) {
  let nearest = null, least = 3;
  for (const {item, x, y, w, h} of offsetX < gutter ? [] : offsetY < nextTop ? stepBoxes() : bufferBoxes()) {
    const distance = Math.max(x - offsetX, offsetX - x - w, y - offsetY, offsetY - y - h, 0);
    if (distance < least) [nearest, least] = [item, distance];
  }
  return nearest;
}
function hover(item, event) {
  const tip = byId('tip');
  if (item !== hovered) redraw();
  if (item && item !== hovered) tip.replaceChildren(...details(item, 3));
  hovered = item;
  tip.hidden = !item;
  if (!item) return;
  const place = (at, length, room) => `${Math.max(at + 16 + length < room - 16 ? at + 16 : at - 16 - length, 4)}px`;
  tip.style.left = place(event.clientX, tip.offsetWidth, innerWidth);
  tip.style.top = place(event.clientY, tip.offsetHeight, innerHeight);
}

function zoom(factor) {
  times.zoom(factor, chosen ? Math.min(Math.max(times.shareOf(chosen.start), 0), 1) : 0.5);
  redraw();
}
function fit() {
  times.fit();
  offsets.fit();
  redraw();
}
function setTheme(isDark) {
  document.documentElement.classList.toggle('dark', isDark);
  byId('theme').textContent = isDark ? 'Light' : 'Dark';
  const style = getComputedStyle(document.documentElement);
  colours = Object.fromEntries([...shownKinds, 'critical', 'ink', 'lane', 'line', 'quiet', 'text']
    .map(name => [name, style.getPropertyValue(`--${name}`)]));
  redraw();
}

canvas.addEventListener('wheel', event => {
  const span = event.shiftKey ? offsets : times, scale = event.deltaMode ? 30 : 1;
  const isSideways = !event.shiftKey && Math.abs(event.deltaX) > Math.abs(event.deltaY);
  const delta = scale * (isSideways ? event.deltaX : event.deltaY || event.deltaX);
  if (!isSideways && delta > 0 && span.length === span.whole && !event.ctrlKey) return;  /* The page scrolls on. */
  event.preventDefault();
  const about = event.shiftKey ? 1 - (event.offsetY - mapTop) / mapHeight : (event.offsetX - gutter) / plotWidth();
  if (isSideways) span.move(delta / plotWidth());
  else span.zoom(Math.exp(delta / 300), Math.min(Math.max(about, 0), 1));
  hover(null);
  redraw();
}, {passive: false});
canvas.onpointerdown = event => {
  drag = {x: event.clientX, y: event.clientY, hasMoved: false};
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = event => {
  if (!drag) return hover(itemAt(event), event);
  if (!drag.hasMoved && Math.hypot(event.clientX - drag.x, event.clientY - drag.y) < 4) return;
  times.move((drag.x - event.clientX) / plotWidth());
  offsets.move((event.clientY - drag.y) / mapHeight);
  drag = {x: event.clientX, y: event.clientY, hasMoved: true};
  hover(null);
  redraw();
};
canvas.onpointerup = event => {
  if (drag && !drag.hasMoved) choose(itemAt(event));
  drag = null;
};
canvas.onpointercancel = () => { drag = null; };
canvas.onpointerleave = () => hover(null);
canvas.ondblclick = fit;
canvas.onkeydown = event => {
  const go = by => {
    const next = !chosen ? steps[0] : isStep(chosen) ? steps[chosen.index + by] : chosen.writers[0];
    if (next) reveal(next);
  };
  const action = {ArrowLeft: () => go(-1), ArrowRight: () => go(1), Escape: () => choose(null), '+': () => zoom(0.5),
                  '-': () => zoom(2), '0': fit}[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};
byId('find').oninput = event => {
  const wanted = event.target.value.trim().toLowerCase();
  const has = item => [item.title, item.parameter, item.site, item.type, ...item.ops ?? []]
    .some(words => words?.toLowerCase().includes(wanted));
  const found = [steps.filter(has), arena.filter(has)];
  matches = wanted ? new Set(found.flat()) : null;
  byId('found').textContent = wanted && `${counted(found[0].length, 'step')}, ${counted(found[1].length, 'buffer')}`;
  choose(null);
};
byId('in').onclick = () => zoom(0.5);
byId('out').onclick = () => zoom(2);
byId('fit').onclick = fit;
byId('theme').onclick = () => setTheme(!document.documentElement.classList.contains('dark'));
const prefersDark = matchMedia('(prefers-color-scheme: dark)');
prefersDark.onchange = () => setTheme(prefersDark.matches);

canvas.style.height = `${height}px`;
new ResizeObserver(draw).observe(canvas);
setTheme(prefersDark.matches);
draw();
)js";

}  // namespace tsched::detail
