// Renders the counts, speed and valves of a belt or a hanger line.

import { getGradeColour } from "./canvas.js";
import { $, createElement, formatCount, formatNumber, formatTime, setChildren, setText, showReadouts, toSentenceCase } from "./dom.js";

export const formatRate = (status, perMin) => formatNumber(["running", "stopping"].includes(status.state) ? perMin : null);

export function showSorting(status, previous) {
  const { belt, speeds } = status;
  const unsorted = status.unsorted.reduce((sum, { count }) => sum + count, 0);
  setText("lot-since", `since ${formatTime(new Date(status.lot.started_at))}`);
  showReadouts("totals", [
    [formatNumber(status.count), "items"],
    [formatRate(status, status.per_min), "a minute"],
    [formatNumber(unsorted), "unsorted"],
    [formatNumber(belt.speed_mm_s), "mm/s"],
  ]);
  const losses = status.unsorted.map(({ words, count }) => `${words}: ${formatNumber(count)}`);
  if (status.unseen_mm) losses.push(`Belt that passed unseen: ${formatNumber(Math.ceil(status.unseen_mm))} mm`);
  setText("unsorted", losses.join(" · "));
  showReadouts("belt-readouts", [
    [belt.headroom ? `${formatNumber(belt.headroom, 1)}×` : "–", "headroom"],
    [formatNumber(status.dropped_frames), "lost frames"],
  ]);
  setChildren("channels", status.channels, ({ number, grade, count, full }) => {
    const element = createElement(
      "p",
      { className: full ? "full" : "", title: `Channel ${number}, grade ${grade}` },
      createElement("small", {}, `${number} · ${grade}`),
      createElement("b", {}, formatNumber(count)),
      createElement("small", { className: "full-mark" }, "full"),
    );
    element.style.setProperty("--colour", getGradeColour(status, grade));
    return element;
  });
  $("channels").parentElement.hidden = !status.channels.length;
  $("speed-form").hidden = !speeds;
  if (speeds && belt.set_mm_s !== previous?.belt.set_mm_s) {
    for (const id of ["speed", "speed-number"]) {
      Object.assign($(id), { min: speeds.least_mm_s, max: speeds.most_mm_s, value: belt.set_mm_s });
    }
    setText("speed-setpoint", `${formatNumber(belt.set_mm_s)} mm/s`);
    setText("selected-speed", "");
  }
  setChildren("valve", status.valves.map(({ pin, name }) => [pin, name]), ([pin, name]) =>
    createElement("option", { value: pin }, `${toSentenceCase(name.replace(/^the cylinder of /, ""))}, pin ${pin}`),
  );
  showStrikeWarning(status);
}

// Require a second confirmation for each pulse of a valve that has tracked items in front of it.
export function showStrikeWarning(status) {
  const valve = status.valves.find(({ pin }) => pin === Number($("valve").value));
  const exposedCount = valve?.exposed_count ?? 0;
  const text = exposedCount ? `${formatCount(exposedCount, "item")} in front of this valve would be struck, and recorded as unsorted.` : "";
  if (text !== $("strike-message").textContent) $("strike-confirmed").checked = false;
  setText("strike-message", text);
  $("strike-warning").hidden = !exposedCount;
  $("strike-confirmed").required = exposedCount > 0;
}

// Copy the slider's speed to the number field, rounded down except at the maximum, which is the configured speed.
export function handleSpeedSlider() {
  const { valueAsNumber: speed, max } = $("speed");
  $("speed-number").value = speed >= Number(max) ? max : Math.floor(speed);
  handleSpeedField();
}

export function handleSpeedField() {
  const { valueAsNumber: speed, validity } = $("speed-number");
  if (validity.valid) $("speed").value = speed;
  setText("selected-speed", validity.valid ? `→ ${speed.toLocaleString()} mm/s` : "");
}
