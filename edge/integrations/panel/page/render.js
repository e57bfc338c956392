// Renders the parts of the status that every machine has.

import { $, createElement, createRow, formatNumber, formatTime, setChildren, setText, toSentenceCase } from "./dom.js";
import { showShelf } from "./shelf.js";
import { formatRate, showSorting } from "./sorting.js";

const CONNECTION_LABELS = { connecting: "Connecting", locked: "Locked", offline: "No connection", closed: "Closed" };
const MACHINE_LABELS = { belt: "Belt", hanger: "Hanger line", shelf: "Shelf" };

export function showState(state) {
  const isLive = !(state in CONNECTION_LABELS);
  document.body.dataset.state = state;
  setText("state", CONNECTION_LABELS[state] ?? toSentenceCase(state));
  document.title = `${$("state").textContent} · ${$("title").textContent}`;
  $("offline").hidden = state !== "offline";
  $("login").hidden = state !== "locked";
  if (state !== "offline") document.querySelector("main").hidden = !isLive && state !== "closed";
  if (!isLive && state !== "closed") $("fault").hidden = true; // a fatal fault outlasts the process
  $("closed").hidden = state !== "closed" || !$("fault").hidden;
  $("warnings").hidden = !isLive;
  if (!isLive) $("notice").hidden = true;
  if (state !== "stopped") $("hands-clear").checked = false;
  for (const control of document.querySelectorAll("[data-allowed]")) {
    const allowed = control.dataset.allowed;
    control.disabled = !isLive || (allowed !== "" && !allowed.split(" ").includes(state));
  }
}

export function showStatus(status, previous) {
  const isEdited = status.limits.some((limit) => limit.value !== limit.config_value);
  const recipe = status.recipe + (isEdited ? " (edited)" : "");
  document.body.dataset.machine = status.machine;
  setText("title", status.title);
  setText("subtitle", `${MACHINE_LABELS[status.machine]} · lot ${status.lot.name} · recipe ${recipe}`);
  setText("current-lot", status.lot.name);
  setText("current-recipe", recipe);
  $("recipe-choice").hidden = status.recipes.length < 2;
  $("fault").hidden = !status.fault;
  $("reset").hidden = status.closing;
  const fatalTitle = "The program closed after this fault, and must be started again";
  setText("fault-title", status.closing ? fatalTitle : "Fault: every output is off");
  setText("fault-message", status.fault?.message);
  showWarnings(status.warnings);
  showNotice(status.notice);
  showState(status.closing ? "closed" : status.state);
  setChildren("planes", status.planes, ([value, title]) => createElement("button", { value }, title));
  setChildren("recipe", status.recipes, (name) => createElement("option", { value: name }, name));
  if (status.recipe !== previous?.recipe) $("recipe").value = status.recipe;
  $("valve-test").hidden = !status.valves.length;
  setChildren("stages", status.stages, (stage) =>
    createRow([toSentenceCase(stage.name), formatNumber(stage.median_ms, 2), formatNumber(stage.p99_ms, 2)]),
  );
  showGrades(status);
  if (status.belt) showSorting(status, previous);
  if (status.shelf) showShelf(status);
}

// The strip has a fixed height, so that a warning that comes and goes moves no control.
function showWarnings(warnings) {
  $("warnings").classList.toggle("has-warnings", warnings.length > 0);
  if (!warnings.length) $("warnings").open = false;
  const prefix = warnings.length > 1 ? `${warnings.length} warnings: ` : "";
  setText("warning-summary", prefix + (warnings.join(" ") || "No warnings"));
  setChildren("warning-list", warnings, (text) => createElement("p", {}, text));
}

function showNotice(notice) {
  $("notice").hidden = !notice;
  if (!notice) return;
  const time = formatTime(new Date(notice.restarted_at));
  const title = notice.restart_count > 1 ? `restarted ${formatNumber(notice.restart_count)} times, last at` : "restarted at";
  setText("notice-title", `The program ${title} ${time}`);
  const messages = [notice.restored, ...notice.warnings].filter(Boolean);
  if (!messages.length) messages.push("The config's own settings applied, as before.");
  setChildren("notice-messages", messages, (message) => createElement("p", {}, message));
  $("notice").classList.toggle("has-warnings", notice.warnings.length > 0);
}

// A count is shown only beside the rule that produced it.
function showGrades(status) {
  const earlierGrades = status.grades.filter((grade) => grade.earlier_count);
  const earlierTotal = earlierGrades.reduce((sum, grade) => sum + grade.earlier_count, 0);
  const rows = status.grades.map(({ name, rule, colour, count, earlier_count, per_min }) => {
    if (status.shelf) {
      const share = (100 * count) / (status.count || 1);
      return { name, rule: earlierTotal ? "by the earlier rules" : rule, colour, count, share, detail: `${formatNumber(share)}%` };
    }
    const share = (100 * (count - earlier_count)) / (status.count - earlierTotal || 1);
    return { name, rule, colour, count: count - earlier_count, share, detail: `${formatRate(status, per_min)} / min` };
  });
  setChildren("grades", rows, ({ name, rule, colour, count, share, detail }) => {
    const element = createElement(
      "div",
      { className: "grade" },
      createElement("span", {}, createElement("b", {}, name), createElement("small", {}, rule)),
      createElement("b", {}, formatNumber(count)),
      createElement("small", {}, detail),
      createElement("div", { className: "share", title: `${formatNumber(share, 1)}%` }),
    );
    element.style.setProperty("--colour", colour);
    element.style.setProperty("--share", `${share}%`);
    return element;
  });
  const earlierCounts = earlierGrades.map((grade) => `${grade.name} ${formatNumber(grade.earlier_count)}`).join(", ");
  const note = status.shelf ? "The new rules apply from the next picture." : `Also in this lot, by earlier rules: ${earlierCounts}`;
  setText("earlier", earlierTotal ? note : "");
}
