#pragma once

#include <string_view>

namespace tsched::detail {

/// The script that writes the page's text. Names reach the page only as text nodes, and never as markup.
inline constexpr std::string_view page_tables = R"js(
'use strict';
const byId = id => document.getElementById(id);
const legible = words => (words.length > 600 ? `${words.slice(0, 300)}\u2026${words.slice(-200)}` : words)
  .replace(/[\x00-\x1f]/g, letter => String.fromCharCode(0x2400 + letter.charCodeAt(0)));
const plan = JSON.parse(byId('plan').textContent, (key, value) => typeof value === 'string' ? legible(value) : value);
const {steps, buffers} = plan;
const outerSteps = steps.filter(step => step.depth === 0);
const criticalSteps = steps.filter(step => step.critical);
const arena = buffers.filter(buffer => buffer.inArena);
const isStep = item => 'stream' in item;

steps.forEach((step, index) => Object.assign(step, {index, reads: [], writes: []}));
for (const buffer of buffers) {
  for (const key of ['writers', 'readers']) buffer[key] = buffer[key].map(index => steps[index]);
  for (const step of buffer.writers) step.writes.push(buffer);
  for (const step of buffer.readers) step.reads.push(buffer);
  buffer.parameter = buffer.inArena ? buffer.writers[0].parameter : '';
}
for (const step of steps) step.waits = step.after.map(index => steps[index]).filter(to => to.stream !== step.stream);

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((best, item) => Math.max(best, of(item)), 0);
const bytesOf = item => item.bytes;
const lengthOf = item => item.end - item.start;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`;
const brief = value => value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0);
const time = us => us < 1e3 ? `${brief(us)} \u00b5s` : us < 1e6 ? `${brief(us / 1e3)} ms` : `${brief(us / 1e6)} s`;
const byteUnit = bytes =>
  [[2 ** 30, 'GiB'], [2 ** 20, 'MiB'], [1024, 'KiB']].find(([unit]) => bytes >= unit) ?? [1, 'B'];
function size(bytes) {
  const [unit, name] = byteUnit(bytes);
  return `${unit === 1 ? bytes : brief(bytes / unit)} ${name}`;
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), {className});
  made.append(...children);
  return made;
}
function painted(made, kind) {
  made.style.background = `var(--${kind})`;
  return made;
}
const swatch = kind => painted(element('span', 'swatch'), kind);
const quiet = (...parts) => element('span', 'quiet', ' ' + parts.filter(Boolean).join(' \u00b7 '));
const nameOf = item => [swatch(item.kind), item.title, quiet(item.type, item.parameter, item.site)];

/* What is said of a step or a buffer. A list is cut after `limit` entries. */
function details(item, limit) {
  const link = to => Object.assign(element('span', 'link', ...nameOf(to)), {onclick: () => reveal(to)});
  const list = (items, show) => !items.length ? '' : element('div', '',
    ...items.slice(0, limit).map(each => element('div', '', show(each))),
    items.length > limit ? quiet(`and ${items.length - limit} more`) : '');
  const largest = items => [...items].sort((a, b) => b.bytes - a.bytes);
  const facts = isStep(item) ? {
    'Step': `${item.index}, ${item.kind}, on stream ${item.stream}${item.critical ? ', on the critical path' : ''}`,
    'Time': item.depth > 0 ? `${time(item.alone)} each time that its body runs` :
      `${time(lengthOf(item))} from ${time(item.start)}; ${time(item.alone)} alone`,
    'Measured': item.measured === null ? '' : time(item.measured),
    'Traffic': item.bytes > 0 ? `at least ${size(item.bytes)}` : '',
    'Kernel': item.method,
    'Fuses': item.fused && item.ops.length > 1 ? list(item.ops, op => op) : '',
    'Which keeps': item.fusedBytes > 0 ? `${size(item.fusedBytes)} out of memory` : '',
    'Runs again': item.forBudget ? `to fit in ${size(plan.budget)}` : '',
    'Not captured': item.obstacle,
    'Reads': list(largest(item.reads), link),
    'Writes': list(largest(item.writes), link),
    'Waits for': list(item.waits, link),
  } : {
    'Buffer': `${item.kind}, ${size(item.bytes)}${item.inArena ? ` at offset ${size(item.offset)}` : ''}`,
    'Lives': item.inArena ? `from ${time(item.start)} to ${time(item.end)}` : 'outside the arena',
    'Stored since': item.reason,
    'Written by': list(item.writers, link),
    'Read by': list(item.readers, link),
  };
  const rows = Object.entries(facts).filter(([, value]) => value);
  return [element('h2', '', ...nameOf(item)),
          element('dl', '', ...rows.flatMap(([key, value]) => [element('dt', '', key), element('dd', '', value)]))];
}

/* A row for each group of items that have one key, with the sum of their weights. */
function grouped(items, keyOf, weightOf, label) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, {label: label(item), kind: item.kind, weight: 0, count: 0});
    groups.get(key).weight += weightOf(item);
    groups.get(key).count += 1;
  }
  return [...groups.values()];
}
const singly = (items, weightOf) => items.map(item => ({item, kind: item.kind, weight: weightOf(item)}));

function addCard(title, note, rows) {
  byId('tables').append(element('section', 'card', element('h2', '', title), element('p', 'quiet', note),
    element('div', 'rows', element('table', '', ...rows))));
}

/* The heaviest 200 rows, each with a bar. */
function addRanking(title, note, format, rows) {
  if (!rows.length) return;
  rows.sort((a, b) => b.weight - a.weight);
  addCard(title, note, rows.slice(0, 200).map(({item, label, kind, weight, count}) => {
    const bar = painted(element('div', ''), kind ?? 'saved');
    bar.style.width = `${100 * weight / (rows[0].weight || 1)}%`;
    const row = element('tr', item ? 'link' : '', element('td', 'number', format(weight)), element('td', 'share', bar),
      element('td', 'number quiet', count ? `${count} \u00d7` : ''),
      element('td', '', ...(label ?? nameOf(item).slice(1))));
    if (item) row.onclick = () => reveal(item);
    return row;
  }));
}

const fusedSteps = steps.filter(step => step.fused && step.ops.length > 1);
const reruns = steps.filter(step => step.forBudget);
const uncaptured = outerSteps.filter(step => step.obstacle);

function writeTiles() {
  const tile = (title, figure, note) =>
    element('div', 'card', element('span', 'quiet', title), element('b', '', figure), element('span', 'quiet', note));
  const predicted = plan.device === 'host' ? 'predicted for a GPU' : 'predicted';
  byId('tiles').append(
    plan.measured === null ?
      tile(`Time, ${predicted}`, time(plan.predicted), `${time(sum(outerSteps, step => step.alone))} on one stream`) :
      tile('Time, measured', time(plan.measured), `${time(plan.predicted)} ${predicted}`),
    tile('Memory', size(plan.totalBytes), plan.budget === null ? `arena ${size(plan.arenaBytes)}` :
      `of ${size(plan.budget)}, ${counted(reruns.length, 'step')} rerun`),
    tile('Steps', steps.length, `${counted(plan.streams, 'stream')}, ${counted(plan.waits, 'wait')}`),
    tile('Fused', counted(sum(fusedSteps, step => step.ops.length), 'op'),
      `into ${counted(fusedSteps.length, 'kernel')}`),
    tile('Saved for backward', size(sum(plan.saved, bytesOf)),
      `${plan.saved.length} saved, ${plan.unsaved.length} recomputed`),
    tile(plan.device === 'host' ? 'Captured, on a GPU' : 'Captured', counted(plan.graphs, 'CUDA graph'),
      uncaptured.length ? `and ${counted(uncaptured.length, 'step')} launched singly` : 'the whole step'));
}

function writeTables() {
  const byTitle = (items, weightOf) =>
    grouped(items, step => step.kind + step.title, weightOf, step => [step.title, quiet(step.kind)]);
  const byReason = (values, kind) => grouped(values, value => value.reason + value.title + value.site, bytesOf,
    value => [value.title, quiet(value.site, value.reason)]).map(row => ({...row, kind}));
  const live = buffers.filter(buffer => buffer.atPeak);
  const kinds = grouped(live, buffer => buffer.kind, bytesOf, buffer => [buffer.kind]);
  const rest = plan.totalBytes - sum(live, bytesOf);
  if (rest > 0) kinds.push({kind: 'other', weight: rest, label: ['the rest', quiet('gaps, staging, other plans')]});

  addRanking('Memory at the peak',
    `The arena takes ${size(plan.arenaBytes)}, and would take ${size(plan.unsharedBytes)} without reuse.` +
    (plan.hostBytes ? ` ${size(plan.hostBytes)} more lie on the host.` : ''), size, kinds);
  addRanking('Largest buffers at the peak', 'Click one to see it.', size, singly(live, bytesOf));
  const profiled = steps.filter(step => step.measured !== null);
  addRanking('Measured time by kernel', 'One step at a time.', time, byTitle(profiled, step => step.measured));
  addRanking('Slowest steps, measured', 'Click one to see it.', time, singly(profiled, step => step.measured));
  addRanking('Time by kernel', 'Each as if it ran alone.', time, byTitle(outerSteps, step => step.alone));
  addRanking('Critical path', `The ${counted(criticalSteps.length, 'step')} that the predicted time rests on.`,
    time, singly(criticalSteps, lengthOf));
  addRanking('Fused', 'By the bytes that pass between ops without being stored.', size,
    byTitle(fusedSteps, step => step.fusedBytes));
  addRanking('Stored', 'Why the arena\'s values are not fused away.', size,
    grouped(arena.filter(buffer => buffer.reason), buffer => buffer.kind + buffer.reason, bytesOf,
      buffer => [buffer.reason, quiet(buffer.kind)]));
  addRanking('Saved for backward', 'Forward values that backward reads, and why.', size, byReason(plan.saved, 'saved'));
  addRanking('Recomputed by backward', 'Forward values that are not saved, and why.', size,
    byReason(plan.unsaved, 'recomputed'));
  addRanking('Recomputed for the budget', `Steps that run again to fit in ${size(plan.budget ?? 0)}.`, time,
    singly(reruns, step => step.alone));

  const row = (count, ...text) => element('tr', '', element('td', 'number quiet', count), element('td', '', ...text));
  if (plan.fallbacks.length) {
    addCard('Fallbacks', 'What is not captured or has to be copied, and why.',
      plan.fallbacks.map(each => row(counted(each.count, 'call'), each.subject, quiet(each.reason))));
  }
  if (plan.rules.length + plan.passes.length) {
    addCard('Rules and passes', 'How the graph was rewritten.',
      [...plan.rules.map(rule => row(`${rule.count} \u00d7`, rule.name)),
       ...plan.passes.map(name => row('pass', name))]);
  }
}

byId('heading').textContent = plan.heading;
document.title += `: ${plan.heading}`;
const shownKinds = new Set([...steps, ...arena].map(item => item.kind));
byId('legend').append(...['forward', 'saved', 'recomputed', 'backward', 'update', 'transfer', 'workspace']
  .filter(kind => shownKinds.has(kind)).map(kind => element('span', '', swatch(kind), kind)),
  element('span', '', swatch('critical'), 'critical path'));
writeTiles();
writeTables();
)js";

}  // namespace tsched::detail
