// The New lot form. A name that was just typed starts its lot at once; any other press needs a confirmation.
// The confirmation is inline, because a modal dialog would block the Stop button.

import { $, setText } from "./dom.js";

const FRESH_NAME_MS = 10000; // since the last keystroke
const DEBOUNCE_MS = 1000; // longer than the gap in a double tap
const CONFIRMATION_TIMEOUT_MS = 15000;

// `sendRequest(body)` posts the command, and resolves to whether it was accepted.
export function createLotForm(sendRequest) {
  let currentLot = null;
  let pendingName = null; // { lotId, editedMs }: the lot in which typing began, and the time of the last edit
  let confirmation = null; // { lotId, timers }
  let isBusy = false;
  let maxNameLength = Infinity;

  // Show whether the name is too long, as the server counts it, and return true if it is not.
  function validateName() {
    const length = [...$("lot-name").value.trim().replace(/\s+/g, " ")].length;
    const isValid = length <= maxNameLength;
    setText("lot-problem", isValid ? "" : `This name has ${length} characters. Shorten it to ${maxNameLength} or fewer.`);
    $("lot-name").ariaInvalid = !isValid;
    return isValid;
  }

  function closeConfirmation() {
    confirmation?.timers.forEach(clearTimeout);
    confirmation = null;
    $("lot-confirm").disabled = true;
    if (!isBusy) $("lot-confirmation").hidden = true; // else the second tap of a double tap would hit the control below
  }

  function openConfirmation(name) {
    setText("lot-question", `End lot ${currentLot.name}, and begin ${name ? `lot ${name}` : "a lot with no name"}?`);
    $("lot-confirmation").hidden = false;
    const timers = [
      setTimeout(() => ($("lot-confirm").disabled = false), DEBOUNCE_MS),
      setTimeout(closeConfirmation, CONFIRMATION_TIMEOUT_MS),
    ];
    confirmation = { lotId: currentLot.id, timers };
  }

  async function startLot(lotId) {
    const name = $("lot-name").value;
    isBusy = true;
    pendingName = null; // after a failure, a retry needs a confirmation
    closeConfirmation();
    const isAccepted = await sendRequest({ name, lot_id: lotId });
    if (isAccepted && $("lot-name").value === name) $("lot-name").value = "";
    setTimeout(() => {
      isBusy = false;
      closeConfirmation();
    }, DEBOUNCE_MS);
  }

  $("lot-name").addEventListener("input", () => {
    pendingName = { lotId: pendingName?.lotId ?? currentLot.id, editedMs: performance.now() };
    if (!$("lot-name").value) pendingName = null;
    validateName();
    closeConfirmation();
  });
  $("lot-form").addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  $("lot-form").addEventListener("submit", (event) => {
    event.preventDefault();
    if (isBusy || confirmation || !validateName()) return;
    const name = $("lot-name").value.trim();
    const isFresh = pendingName?.lotId === currentLot.id && performance.now() - pendingName.editedMs < FRESH_NAME_MS;
    if (name && isFresh) startLot(currentLot.id);
    else openConfirmation(name);
  });
  $("lot-confirm").addEventListener("click", () => startLot(confirmation.lotId));
  $("lot-cancel").addEventListener("click", closeConfirmation);

  return {
    setLot(lot, maxLength) {
      currentLot = lot;
      maxNameLength = maxLength;
      if (confirmation && confirmation.lotId !== lot.id) closeConfirmation();
    },
  };
}
