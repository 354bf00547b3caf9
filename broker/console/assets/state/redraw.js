// Tells the page that some state has changed. Several changes in one task cause one drawing.

let draw = () => {};
let scheduled = false;

/** @param {() => void} listener */
export function onRedraw(listener) {
  draw = listener;
}

export function redraw() {
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(() => {
    scheduled = false;
    draw();
  });
}
