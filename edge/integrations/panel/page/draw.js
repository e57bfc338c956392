// Draws the camera view.

import { FONT, getGradeColour, resetCanvas } from "./canvas.js";

const READY_COLOUR = "#2ee67a";
const DUE_COLOUR = "#ffc400";
const MIN_FONT_PX = 7;
const SELECTED_CAP_FRACTION = 0.2; // of the view's height, which sets the zoom

function tracePath(context, points) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
}

const toPoints = (coordinates, scale) =>
  coordinates.flatMap((x, index) => (index % 2 ? [] : [[x * scale, coordinates[index + 1] * scale]]));

function computeBounds(points) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [left, right, top, bottom] = [Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys)];
  return { x: (left + right) / 2, y: (top + bottom) / 2, width: right - left, height: bottom - top };
}

// On a shelf, the view zooms to the cap numbered `selectedCap`, if there is one.
export function drawView(canvas, view, status, selectedCap) {
  const { context, width, height } = resetCanvas(canvas);
  const selected = selectedCap === null ? undefined : view.items.find((item) => item.cap === selectedCap);
  const focus = selected && computeBounds(toPoints(selected.outline, 1));
  let scale = Math.min(width / view.size_px[0], height / view.size_px[1]);
  if (focus) scale = Math.max(scale, (SELECTED_CAP_FRACTION * height) / focus.height);
  const [imageWidth, imageHeight] = view.size_px.map((side) => side * scale);
  const computeOffset = (side, imageSide, centre) =>
    imageSide > side + 1 ? Math.min(0, Math.max(side - imageSide, side / 2 - centre * scale)) : (side - imageSide) / 2;
  context.translate(computeOffset(width, imageWidth, focus?.x), computeOffset(height, imageHeight, focus?.y));
  context.drawImage(view.image, 0, 0, imageWidth, imageHeight);

  const [[left, top], [right, bottom]] = toPoints(view.zone, scale);
  const roi = [left, top, right - left, bottom - top];
  context.rect(0, 0, imageWidth, imageHeight);
  context.rect(...roi);
  context.fillStyle = "#00000073";
  context.fill("evenodd");
  context.strokeStyle = "#ffffff80";
  context.strokeRect(...roi);
  context.setLineDash([4, 6]);
  context.strokeStyle = "#ffffff55";
  for (const lane of view.lanes) {
    tracePath(context, toPoints(lane, scale));
    context.stroke();
  }
  context.setLineDash([]);

  const isLarge = imageWidth > 500;
  const items = view.items.map((item) => {
    const points = toPoints(item.outline, scale);
    return { ...item, points, bounds: computeBounds(points), colour: getGradeColour(status, item.grade) };
  });
  if (status.shelf) {
    context.fillStyle = "#00000059";
    context.fillRect(...roi);
    drawCaps(context, items, status.shelf, selectedCap, isLarge);
    return;
  }
  const isCrowded = items.length > 30;
  for (const item of items) drawOutline(context, item, item.colour, isLarge && !isCrowded ? 2.5 : 1.5);
  for (const item of items) drawLabel(context, item, isLarge ? 12 : 10, isCrowded);
}

function drawOutline(context, item, colour, lineWidth) {
  tracePath(context, item.points);
  context.closePath();
  Object.assign(context, { strokeStyle: colour, lineWidth });
  context.stroke();
}

// A ready cap is filled, and holds its position in the pick list. A due cap has a dashed outline.
function drawCaps(context, caps, shelf, selectedCap, isLarge) {
  const ranks = new Map(shelf.picks.map((pick, index) => [pick.number, index + 1]));
  const dueNumbers = new Set(shelf.due.map((cap) => cap.number));
  const isReady = (cap) => cap.pick !== null && !shelf.stale;
  for (const cap of caps.filter((cap) => !isReady(cap))) {
    const isDue = dueNumbers.has(cap.cap);
    context.setLineDash(isDue ? [4, 2] : []);
    drawOutline(context, cap, isDue ? DUE_COLOUR : "#ffffff59", isDue ? 2 : 1);
    if (isLarge) drawLabel(context, cap, 11, true);
  }
  context.setLineDash([]);
  const readyCaps = caps.filter(isReady);
  for (const cap of readyCaps) {
    drawOutline(context, cap, "#06230f", 2);
    context.fillStyle = READY_COLOUR;
    context.fill();
  }
  context.fillStyle = "#10141a";
  for (const { cap, bounds } of readyCaps.filter(({ cap }) => ranks.has(cap))) {
    const text = String(ranks.get(cap));
    const fontPx = Math.min(20, (1.1 * Math.min(bounds.width, bounds.height)) / Math.max(text.length, 1.5));
    context.font = `700 ${fontPx}px ${FONT}`;
    if (fontPx >= MIN_FONT_PX) context.fillText(text, bounds.x, bounds.y + 0.5); // else it would cover a neighbour
  }
  for (const cap of caps.filter(({ cap }) => cap === selectedCap)) drawOutline(context, cap, "#ffffff", 4);
}

// Draw the longest label that fits inside the item. If none fits, draw the shortest below it, unless `isCrowded`.
function drawLabel(context, { grade, value, bounds, colour }, fontPx, isCrowded) {
  const magnitude = Math.abs(value);
  const exactText = value?.toFixed(magnitude >= 100 ? 0 : magnitude >= 10 ? 1 : 2) ?? "";
  const shortText = magnitude >= 10 ? exactText.split(".")[0] : exactText;
  const candidates = [`${grade ?? ""} ${exactText}`.trim(), exactText, shortText].filter(Boolean);
  context.font = `600 ${fontPx}px ${FONT}`;
  const measureLabel = (text) => context.measureText(text).width + 6;
  const fittingText = candidates.find((text) => measureLabel(text) < bounds.width * (isCrowded ? 0.65 : 1));
  const text = fittingText ?? (isCrowded ? "" : candidates.at(-1));
  if (!text) return;
  const labelWidth = measureLabel(text);
  const labelY = fittingText ? bounds.y : bounds.y + bounds.height / 2 + fontPx * 0.7;
  context.fillStyle = colour;
  context.fillRect(bounds.x - labelWidth / 2, labelY - fontPx * 0.7, labelWidth, fontPx * 1.4);
  context.fillStyle = "#10141a";
  context.fillText(text, bounds.x, labelY + 0.5);
}
