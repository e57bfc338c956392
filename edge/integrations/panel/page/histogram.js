// Draws a histogram that is stacked by grade.

import { FONT, getGradeColour, resetCanvas } from "./canvas.js";

const EARLIER_COLOUR = "#3d4859";

// Draw `histogram` with a line at each of `limits`. Return its x axis, in CSS pixels from the canvas's left edge.
export function drawHistogram(canvas, histogram, status, limits) {
  const { context, width, height } = resetCanvas(canvas);
  const { from_value: fromValue, bin_width: binWidth } = histogram;
  const rows = [...histogram.rows, histogram.earlier_row];
  const totals = rows[0].map((_, bin) => rows.reduce((sum, row) => sum + row[bin], 0));
  const step = computeTickStep(Math.max(...totals, 4) / 3);
  const maxCount = step * Math.ceil(Math.max(...totals, 4) / step);
  const left = 10 + 7 * Math.max(maxCount.toLocaleString().length, 3);
  const top = 32;
  const bottom = height - 20;
  const binPx = (width - left - 14) / totals.length;
  const toValue = fromValue + binWidth * totals.length;
  const valueToX = (value) => left + ((value - fromValue) / binWidth) * binPx;
  const countToY = (count) => bottom - (count / maxCount) * (bottom - top);
  const drawText = (text, x, y, colour = "#9ba8b8") => {
    context.fillStyle = colour;
    context.fillText(text, x, y);
  };
  context.font = `11px ${FONT}`;
  for (let count = 0; count <= maxCount; count += step) {
    drawText(count.toLocaleString(), left / 2 - 3, countToY(count));
    context.fillStyle = "#2c3543";
    context.fillRect(left, Math.round(countToY(count)), width - left - 14, 1);
  }
  const tickStep = computeTickStep((toValue - fromValue) / (width / 55));
  for (let index = Math.ceil(fromValue / tickStep); index * tickStep <= toValue; index++) {
    drawText(removeRoundingError(index * tickStep), valueToX(index * tickStep), bottom + 12);
  }

  const stacked = totals.map(() => 0);
  const gapPx = Math.min(1.5, binPx / 4);
  rows.forEach((row, index) => {
    context.fillStyle = row === histogram.earlier_row ? EARLIER_COLOUR : getGradeColour(status, status.grades[index]?.name);
    row.forEach((count, bin) => {
      stacked[bin] += count;
      context.fillRect(left + bin * binPx + gapPx / 2, countToY(stacked[bin]), binPx - gapPx, bottom - countToY(count));
    });
  });

  const isOnAxis = (value) => value >= fromValue && value <= toValue;
  let labelRight = -Infinity;
  for (const limit of limits.filter(isOnAxis)) {
    const [x, halfWidth] = [valueToX(limit), context.measureText(limit).width / 2 + 2];
    context.fillStyle = "#eef2f6";
    context.fillRect(Math.round(x) - 0.5, top - 6, 1, bottom - top + 6);
    if (x - halfWidth < labelRight) continue;
    drawText(limit, x, top - 13, "#eef2f6");
    labelRight = x + halfWidth;
  }
  const harvestMm = status.shelf?.harvest_mm;
  if (harvestMm && isOnAxis(harvestMm) && limits.length) {
    drawText(`harvest ${harvestMm}`, valueToX(harvestMm), 6, "#4ad08a");
    for (let y = top; y < bottom - 3; y += 6) context.fillRect(Math.round(valueToX(harvestMm)) - 1, y, 2, 3);
  }
  return { fromValue, toValue, valueToX, valuePerPx: binWidth / binPx, step: computeTickStep(binWidth / 2) };
}

export const removeRoundingError = (value) => Number(value.toPrecision(12));

// Return the smallest of 1, 2 or 5 times a power of ten that is at least `minStep`.
function computeTickStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(minStep));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= minStep * (1 - 1e-9));
}
