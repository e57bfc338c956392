// The histogram card, with the editor of the selected recipe's limits. Nothing changes on the line before Apply.

import { ApiError, sendRequest } from "./api.js";
import { getGradeColour } from "./canvas.js";
import { $, createElement, createRow, formatCount, formatNumber, onSubmit, setChildren, setText, toSentenceCase } from "./dom.js";
import { drawHistogram, removeRoundingError } from "./histogram.js";

const FORECAST_PAUSE_MS = 100; // between requests while a limit is moving
const FORECAST_REFRESH_MS = 2000;
const STEPS_BY_KEY = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10 };

// Return the number in `text`, which may have a decimal comma, or NaN.
const parseNumber = (text) => (/^\s*[-+]?(\d+[.,]?\d*|[.,]\d+)\s*$/.test(text) ? Number(text.replace(",", ".")) : NaN);

function describeLimit({ grades_below: below, grades_above: above }) {
  if (below.length && above.length) return `Between ${below.join(", ")} and ${above.join(", ")}`;
  return below.length ? `Upper limit of ${below.join(", ")}` : `Lower limit of ${above.join(", ")}`;
}

// `sendCommand(body)` posts the limits, and resolves to whether they were accepted.
export function createLimitEditor(sendCommand) {
  let status = null;
  let draft = null; // while editing: { key, feature, values (by index in status.limits), forecast, problem, isPending }
  let axis = null;
  let drag = null; // { index, offsetPx (from the pointer to the limit) }
  let isRequesting = false;
  let refreshTimer;

  const getRecipeKey = () => JSON.stringify([status.recipe, status.limits.map((limit) => [limit.feature, limit.config_value])]);
  const getValue = (index) => draft.values.get(index) ?? status.limits[index].value;
  const listVisibleIndices = () => status.limits.flatMap((limit, index) => (limit.feature === draft.feature ? [index] : []));
  const hasInvalidText = () => [...draft.values.values()].some(Number.isNaN);
  const createBody = () => ({
    name: status.recipe,
    limits: [...draft.values].map(([index, value]) => {
      const { feature, config_value } = status.limits[index];
      return { feature, config_value, value };
    }),
  });

  async function requestForecast() {
    clearTimeout(refreshTimer);
    if (isRequesting) return;
    isRequesting = true;
    const requestedDraft = draft;
    while (draft && draft === requestedDraft && !document.hidden) {
      draft.isPending = false;
      if (hasInvalidText()) {
        draft.problem = "A limit must be a number, without a unit.";
      } else {
        try {
          requestedDraft.forecast = await sendRequest("forecast", { ...createBody(), feature: draft.feature });
          requestedDraft.problem = "";
        } catch (error) {
          requestedDraft.problem = error instanceof ApiError ? error.message : "The line did not answer.";
        }
      }
      render();
      await new Promise((resolve) => setTimeout(resolve, FORECAST_PAUSE_MS));
      if (!requestedDraft.isPending) break;
    }
    isRequesting = false;
    if (draft) refreshTimer = setTimeout(requestForecast, draft === requestedDraft ? FORECAST_REFRESH_MS : 0);
  }

  function handleDraftChange() {
    draft.isPending = true;
    render();
    requestForecast();
  }

  function setValue(index, value) {
    draft.values.set(index, value);
    handleDraftChange();
  }

  // Round `value` to the axis's step, within the axis.
  function moveLimit(index, value) {
    const [minSteps, maxSteps] = [Math.ceil(axis.fromValue / axis.step), Math.ceil(axis.toValue / axis.step - 1e-6) - 1];
    const snapped = removeRoundingError(axis.step * Math.min(Math.max(Math.round(value / axis.step), minSteps), maxSteps));
    if (snapped !== getValue(index)) setValue(index, snapped);
  }

  function closeEditor({ restoreFocus }) {
    draft = drag = null;
    render();
    if (restoreFocus) $("edit-limits").focus();
  }

  function render() {
    const forecast = draft?.forecast?.histogram.feature === draft?.feature ? draft?.forecast : null;
    const histogram = forecast?.histogram ?? status.histogram;
    const hasEarlierItems = histogram.earlier_row.some(Boolean);
    setText("histogram-title", histogram.feature === "diameter_mm" ? "Sizes" : "Graded by");
    setText("histogram-label", histogram.label + (hasEarlierItems ? " · dark: by earlier rules" : ""));
    $("edit-limits").hidden = Boolean(draft) || !status.limits.length;
    $("limit-form").hidden = !draft;
    $("histogram").parentElement.classList.toggle("editing", Boolean(draft));
    axis = drawHistogram($("histogram"), histogram, status, draft ? [] : histogram.limits);
    $("handles").hidden = histogram.feature !== draft?.feature;
    if (!draft) return;
    renderLimits();
    renderShares(forecast);
  }

  function renderLimits() {
    const labels = [...new Map(status.limits.map((limit) => [limit.feature, toSentenceCase(limit.label)]))];
    setChildren("limit-feature", labels, ([value, label]) => createElement("option", { value }, label));
    Object.assign($("limit-feature"), { hidden: labels.length < 2, value: draft.feature });
    const entries = listVisibleIndices().map((index) => {
      const limit = status.limits[index];
      return { index, text: describeLimit(limit), unit: limit.unit, configValue: limit.config_value, isSigned: limit.is_signed };
    });
    setChildren("handles", entries, ({ index, text }) =>
      createElement("div", { role: "slider", tabIndex: 0, ariaLabel: text, limitIndex: index }, createElement("span", {})),
    );
    setChildren("limit-fields", entries, ({ index, text, unit, configValue, isSigned }) =>
      createElement(
        "label",
        {},
        createElement("span", {}, createElement("b", {}, text), `config: ${configValue} ${unit}`),
        createElement("input", { inputMode: isSigned ? "text" : "decimal", autocomplete: "off", limitIndex: index }),
      ),
    );
    for (const handle of $("handles").children) {
      const value = getValue(handle.limitIndex);
      if (Number.isNaN(value)) continue;
      handle.style.left = `${axis.valueToX(Math.min(Math.max(value, axis.fromValue), axis.toValue))}px`;
      handle.firstChild.textContent = value;
      Object.assign(handle, { ariaValueNow: value, ariaValueMin: axis.fromValue, ariaValueMax: axis.toValue });
    }
    for (const input of $("limit-fields").querySelectorAll("input")) {
      const value = getValue(input.limitIndex);
      input.ariaInvalid = Number.isNaN(value);
      if (!Number.isNaN(value) && parseNumber(input.value) !== value) input.value = value;
    }
  }

  function renderShares(forecast) {
    const formatShare = (count) => (forecast?.count ? `${formatNumber((100 * count) / forecast.count, 1)}%` : "–");
    const rows = (forecast?.grades ?? []).map(({ name, current_count, proposed_count }) => [
      name,
      formatShare(current_count),
      draft.problem ? "–" : formatShare(proposed_count),
    ]);
    setChildren("shares", rows, ([name, ...shares]) => {
      const row = createRow([name ?? "No grade", ...shares]);
      row.style.setProperty("--colour", getGradeColour(status, name));
      return row;
    });
    const population = status.shelf ? formatCount(forecast?.count, "cap") : `the last ${formatCount(forecast?.count, "item")}`;
    setText("share-heading", forecast?.count ? `Of ${population}` : "No items yet");
    setText("limit-problem", draft.problem);
  }

  $("edit-limits").addEventListener("click", () => {
    draft = { key: getRecipeKey(), feature: status.histogram.feature, values: new Map(), problem: "" };
    handleDraftChange();
    $("handles").firstChild?.focus({ preventScroll: true });
    $("histogram").closest(".card").scrollIntoView({ block: "nearest" });
  });
  $("limit-feature").addEventListener("change", ({ target }) => {
    for (const [index, value] of draft.values) if (Number.isNaN(value)) draft.values.delete(index);
    draft.feature = target.value;
    handleDraftChange();
  });
  $("limit-fields").addEventListener("input", ({ target }) => setValue(target.limitIndex, parseNumber(target.value)));
  $("histogram").closest(".card").addEventListener("keydown", (event) => {
    if (!draft) return;
    const { key, target } = event;
    if (key === "Escape") closeEditor({ restoreFocus: true });
    if (key === "Enter" && (event.repeat || target.limitIndex !== undefined)) {
      event.preventDefault(); // a second press applies, once the shares have been shown
      $("limit-apply").focus();
    }
    if (target.role === "slider" && key in STEPS_BY_KEY && !Number.isNaN(getValue(target.limitIndex))) {
      event.preventDefault();
      moveLimit(target.limitIndex, getValue(target.limitIndex) + STEPS_BY_KEY[key] * axis.step);
    }
  });
  $("handles").addEventListener("pointerdown", (event) => {
    // The handles' touch targets may overlap, so the nearest one is dragged.
    const getOffsetPx = (handle) => handle.getBoundingClientRect().x + handle.offsetWidth / 2 - event.clientX;
    const [handle] = [...$("handles").children].sort((a, b) => Math.abs(getOffsetPx(a)) - Math.abs(getOffsetPx(b)));
    drag = { index: handle.limitIndex, offsetPx: getOffsetPx(handle) };
    event.preventDefault();
    handle.setPointerCapture(event.pointerId);
    handle.focus({ preventScroll: true });
  });
  $("handles").addEventListener("pointermove", ({ clientX }) => {
    if (!drag) return;
    const x = clientX + drag.offsetPx - $("histogram").getBoundingClientRect().x;
    moveLimit(drag.index, axis.fromValue + (x - axis.valueToX(axis.fromValue)) * axis.valuePerPx);
  });
  $("handles").addEventListener("lostpointercapture", () => (drag = null));
  $("limit-defaults").addEventListener("click", () => {
    const entries = [...status.limits.entries()].filter(([, limit]) => limit.value !== limit.config_value);
    draft.values = new Map(entries.map(([index, limit]) => [index, limit.config_value]));
    handleDraftChange();
  });
  $("limit-cancel").addEventListener("click", () => closeEditor({ restoreFocus: true }));
  onSubmit("limit-form", async () => {
    if (hasInvalidText()) $("limit-fields").querySelector("[aria-invalid=true]")?.focus();
    else if (!draft.values.size || (await sendCommand(createBody()))) closeEditor({ restoreFocus: true });
  });

  return {
    // Return true if this discarded a draft, because the recipe is no longer the one that it was for.
    setStatus(nextStatus) {
      status = nextStatus;
      const isObsolete = Boolean(draft) && draft.key !== getRecipeKey();
      if (isObsolete) closeEditor({ restoreFocus: false });
      else render();
      return isObsolete;
    },
  };
}
