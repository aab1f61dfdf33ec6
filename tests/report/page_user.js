/* Uses the page through its elements and events alone, and leaves what was seen in the element "seen". */
{
  const seen = {errors: spy.errors};
  const one = selector => document.querySelector(selector);
  const all = selector => [...document.querySelectorAll(selector)];
  const textOf = selector => one(selector).hidden ? null : one(selector).textContent;
  const chart = one('#chart');
  const colourOf = kind => {
    const mixer = document.createElement('canvas').getContext('2d');
    mixer.fillStyle = getComputedStyle(document.documentElement).getPropertyValue(`--${kind}`);
    return mixer.fillStyle;
  };
  const pixelAt = (x, y) => '#' + [...chart.getContext('2d').getImageData(x, y, 1, 1).data.slice(0, 3)]
    .map(byte => byte.toString(16).padStart(2, '0')).join('');

  /* The boxes of steps and buffers in the frame that follows an action. */
  const after = action => {
    action();
    spy.boxes = [];
    spy.texts = [];
    for (const frame of spy.frames.splice(0)) frame();
    const colours = ['forward', 'saved', 'recomputed', 'backward', 'update', 'transfer', 'workspace'].map(colourOf);
    return spy.boxes.filter(each => colours.includes(each.colour));
  };
  const point = (type, {x, y, w, h}) => {
    const {left, top} = chart.getBoundingClientRect();
    chart.dispatchEvent(new PointerEvent(type, {pointerId: 1, clientX: left + x + w / 2, clientY: top + y + h / 2}));
  };
  const press = key => chart.dispatchEvent(new KeyboardEvent('keydown', {key}));
  const find = words => {
    Object.assign(one('#find'), {value: words}).dispatchEvent(new Event('input'));
    return textOf('#found');
  };

  try {
    const boxes = after(() => {});
    const first = boxes[0];
    Object.assign(seen, {boxes: boxes.length, labels: spy.texts, heading: textOf('#heading')});
    seen.isPainted = pixelAt(first.x + first.w / 2, first.y + 1) === first.colour;
    seen.tiles = Object.fromEntries(all('#tiles .card').map(tile => [...tile.children].map(part => part.textContent)));
    seen.tables = Object.fromEntries(all('#tables section')
      .map(card => [card.firstChild.textContent, [...card.querySelectorAll('tr')].map(row => row.textContent)]));

    after(() => point('pointermove', first));
    seen.pointedAt = textOf('#tip');
    after(() => ['pointerdown', 'pointerup', 'pointerleave'].forEach(type => point(type, first)));
    seen.clicked = textOf('#chosen');
    after(() => press('Escape'));
    seen.escaped = textOf('#chosen');

    const {left, top} = chart.getBoundingClientRect();
    const wheel = new WheelEvent('wheel', {deltaY: -60, clientX: left + first.x, clientY: top + first.y});
    const zooms = [() => chart.dispatchEvent(wheel), () => press('0')];
    seen.widths = [first.w, ...zooms.map(action => after(action)[0].w)];

    seen.found = [find('ONERROR'), find('no such op'), find('')];
    seen.walk = [];
    for (let last; after(() => press('ArrowRight')) && textOf('#chosen') !== last;)
      seen.walk.push(last = textOf('#chosen'));
    after(() => one('#tables tr.link').click());
    seen.largest = textOf('#chosen');

    seen.backgrounds = [0, 1].map(() => after(() => one('#theme').click()) && pixelAt(chart.width - 4, chart.height - 9));
    seen.foreignElements = all('img, svg, i').length;
    seen.wasInjected = 'injected' in window;
  } catch (error) {
    spy.errors.push(`${error}`);
  }
  const result = Object.assign(document.createElement('script'), {type: 'application/json', id: 'seen'});
  result.textContent = JSON.stringify(seen).replaceAll('<', '\\u003c');
  document.body.append(result);
}
