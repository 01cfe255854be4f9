// Whatever a user or a model wrote goes into the page as text nodes, never as markup.
const $ = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const DIGIT_KEYS = 9;
const MOST_SHOWN = 100;
const POLL_MILLISECONDS = 400;

let state = null; // as the server last told it
let listed = []; // the options on the screen
let selected = -1; // the one that Enter picks; -1 for the suggestion
let isBusy = false;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function say(message, isError = false) {
  $("status").textContent = message;
  $("status").className = isError ? "error" : "";
}

async function request(path, body) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value}`;
  const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  if (response.ok) return response;
  throw Object.assign(new Error((await response.json()).error.message), { status: response.status });
}

function askForKey() {
  $("key-form").hidden = false;
  $("key").focus();
}

// Keys do nothing until the next picture is on the screen, so that none is labelled unseen.
async function send(path, body) {
  if (isBusy) return;
  isBusy = true;
  try {
    await show(await (await request(path, body)).json());
  } catch (error) {
    if (error.status === 409) await show(await (await request("state")).json());
    if (error.status === 401) askForKey();
    say(error.status ? error.message : "No answer from the server. Is leofusion review still running?", true);
  } finally {
    isBusy = false;
  }
}

async function picture(path) {
  try {
    const image = element("img", { alt: "The picture to label", src: URL.createObjectURL(await (await request(path)).blob()) });
    await image.decode();
    return image;
  } catch (error) {
    return element("p", { className: "error" }, error.message);
  }
}

async function show(next) {
  const { row, last, counts } = next;
  const pictures = await Promise.all((row?.pictures ?? []).map(picture));
  for (const old of $("pictures").querySelectorAll("img")) URL.revokeObjectURL(old.src);
  state = next;
  $("pictures").replaceChildren(...pictures);
  $("counts").textContent = Object.entries(counts).map(([kind, count]) => `${count}\u00a0${kind}`).join(" · ");
  say(!last ? "" : last.answer === null ? `Skipped ${last.id}` : `Saved “${last.answer}” for ${last.id}`);
  $("key-form").hidden = true;
  $("undo").disabled = !last;
  $("skip").disabled = $("row").hidden = !row;
  $("done").hidden = Boolean(row);
  if (!row) return;
  const reason = row.sampling === "random" ? "in the random sample, so label it even if it is hard" : "chosen: the model is unsure";
  $("caption").textContent = `${row.id} · ${reason}`;
  $("question").textContent = row.question;
  $("hint").textContent = row.hint;
  $("save").hidden = row.options.length > 0;
  $("text").placeholder = row.options.length ? "Type to filter, or to add an option" : "Type the answer";
  if (matchMedia("(pointer: fine)").matches) $("text").focus(); // On a phone, the keyboard would hide the picture.
  clear();
}

function clear() {
  $("text").value = "";
  filter();
}

// Digits pick options, unless they could be meant as text or the order is about to change.
function digitsPick() {
  const { options, is_pending } = state.row;
  const mayMove = is_pending && options.length > DIGIT_KEYS;
  return options.length > 0 && !$("text").value && !mayMove && !options.some((option) => /^[-.]?\d/.test(option));
}

function filter() {
  const { options, suggestion } = state.row;
  const typed = $("text").value.trim();
  const wanted = folded(typed);
  const all = options.map((answer, index) => ({ answer, probability: suggestion?.probabilities[index] }));
  // A short list keeps its order, so that each option keeps its key.
  if (options.length > DIGIT_KEYS || typed) all.sort((a, b) => (b.probability ?? 0) - (a.probability ?? 0));
  const closeness = ({ answer }) => (answer === typed) + (folded(answer) === wanted) + folded(answer).startsWith(wanted);
  const found = all.filter(({ answer }) => answer && folded(answer).includes(wanted));
  found.sort((a, b) => closeness(b) - closeness(a));
  listed = found.slice(0, MOST_SHOWN);
  $("more").textContent = found.length > MOST_SHOWN ? `${found.length - MOST_SHOWN} more; type to find them` : "";
  // A new option is never selected for you, so that a typo does not become a class.
  selected = typed && found.length ? 0 : -1;
  const isKnown = options.some((option) => option.toLowerCase() === typed.toLowerCase());
  if (typed && options.length && !isKnown) listed.push({ answer: typed, is_new: true });
  $("options").scrollTop = 0;
  draw();
}

function draw() {
  const { suggestion, is_pending, error } = state.row;
  $("accept").hidden = !suggestion && !is_pending && !error;
  $("accept").disabled = !suggestion?.answer;
  $("accept").className = suggestion?.answer && selected < 0 && !$("text").value.trim() ? "ready" : "";
  $("suggested").textContent = suggestion?.answer ?? (is_pending ? "Working out a suggestion…" : "No suggestion");
  const score = suggestion?.score == null ? "" : `, ${percent(suggestion.score)} sure`;
  const standing = suggestion?.verified ? "verified" : "suggested";
  $("score").textContent = error ?? (suggestion?.answer ? standing + score : "");
  const hasKeys = digitsPick();
  const items = listed.map((option, index) => {
    const key = hasKeys && index < DIGIT_KEYS ? element("kbd", {}, index + 1) : "";
    const text = option.is_new ? `Add “${option.answer}” as a new option` : option.answer;
    const note = element("small", {}, option.probability == null ? "" : percent(option.probability));
    const properties = { id: `option-${index}`, role: "option", ariaSelected: index === selected, onclick: () => label(option) };
    return element("li", properties, key, element("span", {}, text), note);
  });
  $("options").replaceChildren(...items);
  $("text").setAttribute("aria-activedescendant", items[selected]?.id ?? "");
  items[selected]?.scrollIntoView({ block: "nearest" });
}

const label = ({ answer, is_new }) => send("label", { id: state.row.id, answer, is_new });

function enter(event) {
  event.preventDefault();
  const typed = $("text").value.trim();
  if (selected >= 0) label(listed[selected]);
  else if (!typed) $("accept").click();
  else if (!state.row.options.length) label({ answer: typed });
  else say("That is no option. To add it, press ↓ and then Enter.", true);
}

function move(step) {
  selected = Math.min(Math.max(selected + step, -1), listed.length - 1);
  draw();
}

function actionOf(event) {
  const isEmpty = !$("text").value || !state.row;
  if (event.key === "ArrowLeft" && isEmpty) return () => $("undo").click();
  if (!state.row) return null;
  if (event.key === "ArrowRight" && isEmpty) return () => $("skip").click();
  if (event.key === "Escape") return clear;
  if (event.key === "Enter" && event.target.tagName !== "BUTTON") return () => enter(event);
  if (/^[1-9]$/.test(event.key) && digitsPick()) return () => listed[event.key - 1] && label(listed[event.key - 1]);
  return null;
}

function press(event) {
  if (!state || event.target === $("key") || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const step = state.row && { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const action = actionOf(event);
  if (step || action) event.preventDefault();
  if (step) move(step);
  else if (action && !event.repeat) action(); // A key that is held down labels one picture.
  else if (/^\S$/u.test(event.key)) $("text").focus();
}

async function awaitSuggestion() {
  const shown = state?.row;
  if (shown?.is_pending && !isBusy) {
    const { row } = await request("state").then((response) => response.json()).catch(() => ({}));
    if (state.row === shown && row?.id === shown.id && !row.is_pending) {
      state.row = row;
      if ($("text").value || selected >= 0) draw(); // The list stays as it is under the person's hands.
      else filter();
    }
  }
  setTimeout(awaitSuggestion, POLL_MILLISECONDS);
}

$("accept").addEventListener("click", () => label(state.row.suggestion));
$("skip").addEventListener("click", () => send("skip", { id: state.row.id }));
$("undo").addEventListener("click", () => send("undo", { id: state.last.id }));
$("text").addEventListener("input", filter);
$("form").addEventListener("submit", enter);
$("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  send("state");
});
document.addEventListener("keydown", press);
await send("state");
awaitSuggestion();
