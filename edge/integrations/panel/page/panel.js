// Keeps the page up to date, and sends the operator's commands.

import { ApiError, sendRequest, setToken, startPolling } from "./api.js";
import { $, formatTime, onSubmit, setText } from "./dom.js";
import { drawView } from "./draw.js";
import { createLimitEditor } from "./limits.js";
import { createLotForm } from "./lot.js";
import { showState, showStatus } from "./render.js";
import { handleSpeedField, handleSpeedSlider, showStrikeWarning } from "./sorting.js";

const STATE_INTERVAL_MS = 500;
const VIEW_INTERVAL_MS = 100;
const OFFLINE_TIMEOUT_MS = 2000;
const STALE_AFTER_S = 2.5;

let status = null;
let lastResponseMs = performance.now();
let view = null;
let plane = "camera";
let selectedCap = null;
let toastTimer;

const lotForm = createLotForm((body) => sendCommand("lot", body, "A new lot has started."));
const describeEffect = () => `in force from the next ${status.shelf ? "picture" : "item"}.`;
const limitEditor = createLimitEditor((body) => sendCommand("limits", body, `The limits are ${describeEffect()}`));
const isLive = () => document.body.dataset.state === status?.state;

function applyStatus(nextStatus) {
  const previous = isLive() ? status : null;
  if (previous && nextStatus.as_of_s < previous.as_of_s) return; // a command's response was newer
  if (!previous && view) view.number = null; // the line may have been restarted
  status = nextStatus;
  lastResponseMs = performance.now();
  showStatus(status, previous);
  lotForm.setLot(status.lot, status.max_lot_name_length);
  if (limitEditor.setStatus(status)) showToast("The recipe has changed, so the limits being edited were not applied.", true);
  showView();
}

function showView() {
  for (const button of $("planes").children) button.setAttribute("aria-pressed", button.value === plane);
  if (!view) return;
  if (!view.items.some((item) => item.cap === selectedCap)) selectedCap = null;
  for (const row of document.querySelectorAll("[data-cap]")) {
    row.classList.toggle("selected", Number(row.dataset.cap) === selectedCap);
  }
  setText("label-note", status.belt && view.items.some((item) => item.value !== null) ? `Labels: ${status.histogram.label}` : "");
  const ageS = status.as_of_s - view.taken_s;
  const isStale = !status.shelf && ageS > STALE_AFTER_S;
  $("preview").parentElement.classList.toggle("stale", isStale);
  const age = ageS < 120 ? `${Math.round(ageS)} s` : `${Math.round(ageS / 60)} min`;
  Object.assign($("preview-note"), { hidden: !isStale, textContent: `Not live: the last picture is ${age} old` });
  setText("taken-at", status.shelf?.taken_at && `Taken ${formatTime(new Date(1000 * status.shelf.taken_at))}`);
  drawView($("preview"), view, status, selectedCap);
}

function showToast(text, isError) {
  Object.assign($("toast"), { textContent: text, hidden: !text, className: isError ? "error" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), isError ? 10000 : 3000);
}

async function sendCommand(name, body = {}, successMessage = "") {
  try {
    applyStatus(await sendRequest(name, { ...body, as_of_s: status?.as_of_s }));
    showToast(successMessage);
    return true;
  } catch (error) {
    const reason = error instanceof ApiError ? error.message : "The line did not answer, so that may not have been done.";
    if (error.status === 401) showState("locked");
    showToast(name === "stop" ? `${reason} Use the machine's own stop.` : reason, true);
    return false;
  }
}

async function refreshState() {
  try {
    applyStatus(await sendRequest("state?viewer=page"));
  } catch (error) {
    if (error.status !== 401) throw error;
    lastResponseMs = performance.now();
    showState("locked");
  }
}

async function refreshView() {
  if (!isLive()) return;
  const requestedPlane = plane;
  const after = view?.plane === requestedPlane ? view.number : "";
  const next = await sendRequest(`view?plane=${requestedPlane}&after=${after}`);
  if (!next) return;
  const image = Object.assign(new Image(), { src: `data:image/jpeg;base64,${next.jpeg}` });
  await image.decode();
  view = { ...next, image, plane: requestedPlane };
  showView();
}

// Use elapsed time, not request failures: a page whose requests hang must not appear live.
function checkConnection() {
  const hasClosed = document.body.dataset.state === "closed";
  if (performance.now() - lastResponseMs > OFFLINE_TIMEOUT_MS && !document.hidden && !hasClosed) showState("offline");
}

// A cap's row zooms the view to it. The same row or the view zooms back out.
function handleCapSelection({ target }) {
  const row = target.closest("[data-cap]");
  selectedCap = row && Number(row.dataset.cap) !== selectedCap ? Number(row.dataset.cap) : null;
  showView();
  if (row) $("preview").scrollIntoView({ block: "nearest" });
}

for (const name of ["start", "stop"]) $(name).addEventListener("click", () => sendCommand(name));
$("reset").addEventListener("click", () => sendCommand("reset", {}, "The line has been reset. It stays stopped."));
$("dismiss").addEventListener("click", () => sendCommand("dismiss", { notice_id: status.notice?.id }));
$("speed").addEventListener("input", handleSpeedSlider);
$("speed-number").addEventListener("input", handleSpeedField);
$("valve").addEventListener("change", () => {
  $("strike-confirmed").checked = false;
  showStrikeWarning(status);
});
for (const id of ["pick-rows", "due-rows", "preview"]) $(id).addEventListener("click", handleCapSelection);
$("planes").addEventListener("click", ({ target }) => (plane = target.value ?? plane));
onSubmit("speed-form", async () => {
  const body = { speed_mm_s: $("speed-number").valueAsNumber };
  if (await sendCommand("speed", body, "The speed is set.")) setText("selected-speed", "");
});
onSubmit("recipe-form", () => sendCommand("recipe", { name: $("recipe").value }, `The recipe is ${describeEffect()}`));
onSubmit("fire-form", () => {
  $("strike-confirmed").checked = false;
  sendCommand("fire", { pin: Number($("valve").value) }, "One pulse has been sent.");
});
onSubmit("login", async () => {
  setToken($("token").value.trim());
  $("token").value = "";
  await refreshState();
  showToast(isLive() ? "" : "That is not this panel's token.", true);
});

document.addEventListener("visibilitychange", checkConnection);
setInterval(checkConnection, 250);
startPolling(STATE_INTERVAL_MS, refreshState);
startPolling(VIEW_INTERVAL_MS, refreshView);
