// What the camera view and the histogram share.

export const UNGRADED_COLOUR = "#7d8998";
export const FONT = "Inter, system-ui, sans-serif";

export const getGradeColour = (status, name) =>
  status.grades.find((grade) => grade.name === name)?.colour ?? UNGRADED_COLOUR;

// Clear `canvas`, and return a context that draws in CSS pixels at the device's resolution.
export function resetCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const ratio = Math.min(devicePixelRatio, 3);
  [canvas.width, canvas.height] = [width * ratio, height * ratio];
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  context.textAlign = "center";
  context.textBaseline = "middle";
  return { context, width, height };
}
