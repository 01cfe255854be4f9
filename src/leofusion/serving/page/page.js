// Whatever a user or a model wrote goes into the page as text nodes, never as markup.
const $ = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function say(message, isError = false) {
  $("status").textContent = message;
  $("status").className = isError ? "error" : "";
}

function clearResult() {
  $("result").hidden = true;
  $("tiles").replaceChildren();
}

function takeImage(file) {
  if (!file) return;
  const reader = new FileReader();
  reader.onload = () => {
    $("picture").src = reader.result;
    $("frame").hidden = false;
    $("invitation").hidden = true;
    clearResult();
    say("");
  };
  reader.readAsDataURL(file);
}

function showTiles([rows, columns]) {
  $("tiles").style.gridTemplateColumns = `repeat(${columns}, 1fr)`;
  $("tiles").replaceChildren(...Array.from({ length: rows * columns }, () => element("span")));
  return rows * columns > 1 ? `Read as ${rows} × ${columns} tiles and a thumbnail.` : "Read as one tile.";
}

function memberRows(result, choices) {
  const row = (name, ...cells) => element("tr", {}, element("th", { scope: "row" }, name), ...cells);
  const note = (text) => element("td", { colSpan: choices.length || 1, className: "absent" }, text);
  const cells = (said) =>
    said.probabilities?.map((value) => element("td", {}, percent(value), element("progress", { value }))) ?? [
      element("td", {}, said.answer),
    ];
  const titles = ["Member", ...(choices.length ? choices : ["Answer"])];
  const members = Object.entries(result.members);
  return [
    element("tr", {}, ...titles.map((title) => element("th", { scope: "col" }, title))),
    ...members.map(([name, said]) => row(name, ...cells(said))),
    ...result.skipped.map((name) => row(name, note("Skipped: the answer was sure enough"))),
    ...Object.entries(result.failed ?? {}).map(([name, reason]) => row(name, note(`Failed: ${reason}`))),
    ...(choices.length && members.length > 1 ? [row("Fused", ...cells(result))] : []),
  ];
}

function show(result, choices) {
  $("answer").textContent = result.answer;
  $("verified").textContent = result.verified ? "Verified" : "Not verified";
  $("verified").className = result.verified ? "yes" : "";
  const score = result.score === null ? "No calibrated score." : `${percent(result.score)} likely to be right.`;
  $("details").textContent = [score, ...(result.tiles ?? []).map(showTiles)].join(" ");
  $("members").replaceChildren(...memberRows(result, choices));
  $("result").hidden = false;
}

async function ask(event) {
  event.preventDefault();
  const image = $("picture").src;
  if (!image) return say("Choose an image first.", true);
  const choices = $("choices").value.split("\n").map((line) => line.trim()).filter(Boolean);
  $("ask").disabled = true;
  clearResult();
  say("Asking…");
  try {
    const response = await fetch("v1/answer", {
      method: "POST",
      headers: { "Content-Type": "application/json", ...($("key").value && { Authorization: `Bearer ${$("key").value}` }) },
      body: JSON.stringify({ image, question: $("question").value, choices }),
    });
    const body = await response.json();
    if (response.status === 401) $("key-field").hidden = false;
    if (!response.ok) return say(body.error.message, true);
    say("");
    if (image === $("picture").src) show(body, choices);
  } catch (error) {
    say(`No answer from the server: ${error.message}`, true);
  } finally {
    $("ask").disabled = false;
  }
}

$("form").addEventListener("submit", ask);
$("file").addEventListener("change", (event) => takeImage(event.target.files[0]));
document.addEventListener("paste", (event) => takeImage(event.clipboardData.files[0]));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  takeImage(event.dataTransfer.files[0]);
});
