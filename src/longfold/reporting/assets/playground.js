// The server's page: paste or drop documents, and see their evidence.

const TIMEOUT_SECONDS = { model: 10, document: 120 }; // by route
const MAX_LISTED_CLASSES = 200;
const MAX_CLASS_BUTTONS = 20; // More classes than this need a search.

const textInput = html("textarea", { rows: 8, "aria-label": "Document", placeholder: "Paste a document here, or drop files." });
const tokenInput = html("input", { type: "password", autocomplete: "off" });
const fileInput = html("input", { type: "file", multiple: "", "aria-label": "Files", hidden: "" });
const [modelPanel, selectionPanel, limitsPanel] = [html("div"), html("div"), html("div")];
const [statusPanel, resultsPanel] = [html("div", { "aria-live": "polite" }), html("div", { "aria-live": "polite" })];
const tokenPanel = html(
  "div",
  { hidden: "" },
  html("p", {}, "This server needs a token: the value of ", renderCode("LONGFOLD_TOKEN"), " that it was started with. Whoever runs it has that value."),
  html("p", {}, html("label", {}, "Token ", tokenInput)),
  html("p", {}, html("button", { onclick: showModel }, "Use token")),
);
const renderAlert = (message) => html("p", { role: "alert" }, message);
let selectedFiles = []; // If empty, the input is the text.
let shownModelJson = "";
let currentRun; // Identifies the latest classification. The responses of any other are discarded.

// Throws an error whose message can be shown to the visitor.
async function postRequest(route, body, headers = {}) {
  const token = tokenInput.value.trim();
  // A header holds bytes, which the server compares with its token's UTF-8.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const signal = AbortSignal.timeout(1000 * TIMEOUT_SECONDS[route]);
  let response, payload;
  try {
    response = await fetch(route, { method: "POST", headers, body, signal });
    payload = await response.json();
  } catch {
    if (response && !signal.aborted) throw new Error(`The server, or a proxy in front of it, answered ${response.status} ${response.statusText}.`);
    throw new Error(`The server did not answer${signal.aborted ? ` in ${TIMEOUT_SECONDS[route]} seconds` : ""}. Try again, or tell whoever runs it.`);
  }
  if (response.status === 401) {
    tokenPanel.hidden = false;
    throw new Error(token ? "That token is wrong." : "Enter the token above.", { cause: token ? undefined : "no token" });
  }
  if (!response.ok) throw new Error(payload.detail);
  return payload;
}

// Called before each request for a document, since the server may have restarted with another model.
async function fetchModel() {
  const model = await postRequest("model");
  tokenPanel.hidden = true;
  if (JSON.stringify(model) === shownModelJson) return model;
  shownModelJson = JSON.stringify(model);
  const { classes } = model;
  const labels = classes.slice(0, MAX_LISTED_CLASSES).map((label) => html("bdi", { class: "word candidate", "--fraction": "0%" }, label));
  const remainder = classes.length > MAX_LISTED_CLASSES && ` and ${formatInteger(classes.length - MAX_LISTED_CLASSES)} more`;
  const classList = html("details", classes.length <= 12 ? { open: "" } : {}, html("summary", {}, "Its classes"), labels, remainder);
  modelPanel.replaceChildren(html("div", {}, renderModel(model), !model.is_regression && classList));
  limitsPanel.replaceChildren(renderNote(`It reads ${model.suffixes.join(", ")} files of up to ${formatMebibytes(model.max_bytes)}. The server keeps nothing that you send.`));
  return model;
}

const formatMebibytes = (byteCount) => `${formatNumber(byteCount / 2 ** 20)} MiB`;

async function fetchDocumentView(file, model, label) {
  // The server explains why it cannot read a file of another type, and needs only its name for that.
  const suffix = file.name.match(/.(\.[^.]+)$/)?.[1].toLowerCase();
  const isReadable = !suffix || model.suffixes.includes(suffix);
  if (isReadable && file.size > model.max_bytes) throw new Error(`${file.name} is over this server's limit of ${formatMebibytes(model.max_bytes)}. Send a part of it.`);
  const body = await (isReadable ? file : new Blob([" "])).arrayBuffer().catch(() => {
    throw new Error(`The browser cannot read ${file.name}. It may be a folder, or have been moved, changed or locked. Choose the file again.`);
  });
  const headers = { "X-File-Name": encodeURIComponent(file.name) };
  if (label !== undefined) headers["X-Label"] = encodeURIComponent(label);
  return postRequest("document", body, headers);
}

// Buttons for the classes that are not among the view's candidates.
function renderOtherClasses({ candidates }, model, onSelectLabel) {
  const candidateLabels = new Set(candidates.map(({ label }) => label));
  const labels = model.classes.filter((label) => !candidateLabels.has(label));
  const renderButton = (label) => html("button", { class: "word", onclick: () => onSelectLabel(label) }, html("bdi", {}, label));
  if (!labels.length) return "";
  if (labels.length <= MAX_CLASS_BUTTONS) return html("details", {}, html("summary", {}, "Other classes"), labels.map(renderButton));
  const matchList = html("p");
  function oninput({ target }) {
    const query = target.value.trim().toLowerCase();
    // The shortest come first, so that an exact match is always shown.
    const matches = model.classes.filter((label) => query && label.toLowerCase().includes(query)).sort((a, b) => a.length - b.length);
    const remainder = matches.length > MAX_CLASS_BUTTONS && ` and ${formatInteger(matches.length - MAX_CLASS_BUTTONS)} more`;
    matchList.replaceChildren();
    updateElement(matchList, {}, [matches.slice(0, MAX_CLASS_BUTTONS).map(renderButton), remainder, query && !matches.length && "No class matches."]);
  }
  const prompt = `Search all ${formatInteger(model.classes.length)} classes`;
  return html("div", {}, html("input", { type: "search", placeholder: prompt, "aria-label": prompt, oninput }), matchList);
}

function renderResult(file, view, model) {
  const requestStatus = html("div");
  let latestRequest;
  async function selectLabel(label) {
    const request = (latestRequest = Symbol());
    article.setAttribute("aria-busy", "true");
    requestStatus.replaceChildren(renderNote("Loading the evidence for ", renderBold(label), "…"));
    try {
      const currentModel = await fetchModel();
      if (JSON.stringify(currentModel) !== JSON.stringify(model)) return classifyInput();
      const labelView = await fetchDocumentView(file, model, label);
      if (request !== latestRequest) return;
      const replacement = renderResult(file, labelView, model);
      article.replaceWith(replacement);
      replacement.querySelector("[aria-pressed=true]")?.focus();
    } catch (error) {
      if (request !== latestRequest) return;
      article.removeAttribute("aria-busy");
      requestStatus.replaceChildren(renderAlert(error.message));
    }
  }
  const article = renderDocument(view, model, selectLabel);
  article.querySelector(".candidates")?.after(renderOtherClasses(view, model, selectLabel), requestStatus);
  return article;
}

function showStatus(element) {
  statusPanel.replaceChildren(element);
  statusPanel.scrollIntoView({ block: "nearest" });
}

// The previous answer stays until a new one arrives, so a failed request loses nothing.
async function classifyInput() {
  if (!selectedFiles.length && !textInput.value.trim()) return showStatus(renderAlert("Paste a document, or choose a file."));
  const files = selectedFiles.length ? selectedFiles : [new File([textInput.value], "Pasted text")];
  const run = (currentRun = Symbol());
  showStatus(renderNote("Reading…"));
  try {
    const model = await fetchModel();
    for (const [index, file] of files.entries()) {
      const result = await fetchDocumentView(file, model).then(
        (view) => renderResult(file, view, model),
        (error) => (files.length > 1 ? html("article", {}, renderDocumentHeading(file.name), renderAlert(error.message)) : Promise.reject(error)),
      );
      if (run !== currentRun) return;
      if (index > 0) resultsPanel.append(result);
      else {
        resultsPanel.classList.remove("outdated");
        resultsPanel.replaceChildren(result);
        result.scrollIntoView({ block: "nearest" });
      }
    }
    statusPanel.replaceChildren();
    if (resultsPanel.querySelector(".text")) resultsPanel.append(renderWeightNote(model));
  } catch (error) {
    if (run === currentRun) showStatus(renderAlert(error.message));
  }
}

async function showModel() {
  statusPanel.replaceChildren();
  await fetchModel().catch((error) => error.cause !== "no token" && showStatus(renderAlert(error.message)));
}

// Every change of the input comes through here.
function selectFiles(files) {
  [selectedFiles, currentRun] = [[...files], undefined];
  fileInput.value = ""; // Otherwise selecting the same file again fires no event.
  textInput.classList.toggle("unused", selectedFiles.length > 0);
  const clearButton = html("button", { class: "link", onclick: () => selectFiles([]) }, "Use the text instead");
  const description = selectedFiles.length > 3 ? `${selectedFiles.length} files` : selectedFiles.map((file) => file.name).join(", ");
  selectionPanel.replaceChildren(selectedFiles.length ? renderNote("Using ", renderBold(description), ". ", clearButton) : "");
  statusPanel.replaceChildren();
  if (resultsPanel.hasChildNodes() && !resultsPanel.matches(".outdated")) {
    resultsPanel.classList.add("outdated");
    resultsPanel.prepend(renderWarning("This answer is for the earlier input."));
  }
  if (selectedFiles.length) classifyInput();
}

textInput.addEventListener("input", () => selectFiles([]));
tokenInput.addEventListener("keydown", (event) => event.key === "Enter" && showModel());
fileInput.addEventListener("change", () => selectFiles(fileInput.files));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  selectFiles(event.dataTransfer.files);
});

updateElement(main, {}, [
  html("h1", {}, "Try the model"),
  tokenPanel,
  modelPanel,
  textInput,
  html("p", {}, html("button", { onclick: classifyInput }, "Classify"), " ", html("button", { onclick: () => fileInput.click() }, "Choose files"), fileInput),
  selectionPanel,
  limitsPanel,
  statusPanel,
  resultsPanel,
]);
showModel();
