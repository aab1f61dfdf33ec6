/* Runs before the page's own scripts, and notes their errors and what they draw. */
const spy = {errors: [], boxes: [], texts: [], frames: []};
addEventListener('error', event => spy.errors.push(event.message));
addEventListener('securitypolicyviolation', event => spy.errors.push(`the page loads ${event.blockedURI}`));

function noteCalls(method, note) {
  const real = CanvasRenderingContext2D.prototype[method];
  CanvasRenderingContext2D.prototype[method] = function(...values) {
    if (values.some(value => typeof value === 'number' && !Number.isFinite(value)))
      spy.errors.push(`${method}(${values})`);
    note(this.fillStyle, ...values);
    return real.apply(this, values);
  };
}
noteCalls('fillRect', (colour, x, y, w, h) => spy.boxes.push({colour, x, y, w, h}));
noteCalls('fillText', (colour, words) => spy.texts.push(words));

/* A headless browser draws frames when it likes, so the user asks for each. */
window.requestAnimationFrame = callback => spy.frames.push(callback);
