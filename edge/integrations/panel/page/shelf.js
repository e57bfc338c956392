// Renders a shelf's counts, its pick list and the caps that are due.

import { $, createElement, createRow, formatNumber, formatTime, setChildren, setText, showReadouts } from "./dom.js";

const formatForecast = (unixS) =>
  new Date(1000 * unixS).toLocaleString(undefined, { weekday: "short", hour: "numeric", minute: "2-digit" });

// The first cell is a button, so that the keyboard can select the cap too.
function createCapRow(capNumber, [firstText, ...texts]) {
  const row = createRow([createElement("button", { ariaLabel: `Show cap ${capNumber}` }, firstText), ...texts]);
  row.dataset.cap = capNumber;
  return row;
}

export function showShelf(status) {
  const { shelf } = status;
  setText("view-title", "Latest picture");
  setText("count-title", "On the bed");
  setText("lot-since", shelf.next_at && `next picture ${formatTime(new Date(1000 * shelf.next_at))}`);
  showReadouts("totals", [
    [formatNumber(status.count), "caps"],
    [formatNumber(shelf.ready), "ready"],
    [formatNumber(shelf.ready_in_a_day), "due in 24\u00a0h"],
    [formatNumber(shelf.picked), "picked"],
  ]);
  const ungraded = status.grades.reduce((rest, { count }) => rest - count, status.count);
  const notes = Object.entries(shelf.by_class).map(([name, count]) => `${name}: ${formatNumber(count)}`);
  if (ungraded) notes.push(`cut by the picture's edge, or of no grade: ${formatNumber(ungraded)}`);
  setText("unsorted", notes.join(" · "));

  const criteria = [
    shelf.harvest_mm && `harvest size ${shelf.harvest_mm} mm`,
    shelf.harvest_grades.length && `grade ${shelf.harvest_grades.join(" or ")}`,
  ];
  setText("harvest", `Ready: ${criteria.filter(Boolean).join(", ")}`);
  const orderNote = shelf.picks.length < shelf.ready ? `the largest ${shelf.picks.length}` : "largest first";
  setText("pick-note", shelf.stale ? "out of date" : shelf.picks.length ? orderNote : "no cap is ready");
  setChildren("pick-rows", shelf.picks, (cap, index) => {
    const measurements = [formatNumber(cap.diameter_mm, 1), formatNumber(cap.x_mm), formatNumber(cap.y_mm)];
    return createCapRow(cap.number, [String(index + 1), `#${cap.number}`, cap.grade ?? "–", ...measurements]);
  });

  $("due").hidden = $("due-legend").hidden = !shelf.harvest_mm;
  const dueNote = shelf.due.length < shelf.ready_in_a_day ? `the soonest ${shelf.due.length}` : "soonest first";
  const emptyNote = shelf.ready_in_a_day === null ? "a forecast needs more pictures" : "none";
  setText("due-note", shelf.stale ? "out of date" : shelf.due.length ? dueNote : emptyNote);
  setText("due-heading", `Reaches ${shelf.harvest_mm} mm at about`);
  $("due-rows").closest("table").hidden = !shelf.due.length;
  setChildren("due-rows", shelf.due, (cap) =>
    createCapRow(cap.number, [`#${cap.number}`, formatNumber(cap.diameter_mm, 1), formatForecast(cap.harvest_at)]),
  );
}
