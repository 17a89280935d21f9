// The model's description, and one document with its attributions.
// Positive and negative weights differ in underline and direction as well as in colour.

const MIN_HIGHLIGHT_INTENSITY = 0.15;
const MAX_SOURCE_CHARS = 200; // An expanded shell pattern may name thousands of files.

const getSignClass = (weight) => (weight < 0 ? "against" : "for");
const getMaxMagnitude = (weights) => weights.reduce((max, weight) => Math.max(max, Math.abs(weight)), 1e-30);
const formatProbability = (probability) => (probability > 0.999 ? "over 99.9%" : probability < 0.001 ? "under 0.1%" : formatPercent(probability));

function renderModel({ name, recipe, output, trained_on, rules }) {
  const trainingSize = trained_on ? `, trained on ${formatCount(trained_on, "document")}` : "";
  const sentences = [`${trainingSize}. It gives a document ${output}.`, ...rules];
  return html("p", { class: "model" }, "The model ", name && [renderBold(name), " "], "has the recipe ", renderBold(recipe), sentences.join(" "));
}

function renderSource(source) {
  if (!source) return null;
  const truncated = source.length > MAX_SOURCE_CHARS ? `${source.slice(0, MAX_SOURCE_CHARS)}…` : source;
  return html("p", { class: "source" }, "The documents are from ", renderBold(truncated), ".");
}

function renderWeightNote(model) {
  const unit = model.is_regression ? "the predicted score, in the score's units" : "the log-odds of a class: +0.7 doubles the odds";
  return renderNote(
    `A weight is a passage's or a word's additive contribution to ${unit}. `,
    "It is not the effect of deleting the passage, which changes the other weights too. A deeper colour is a larger weight.",
  );
}

const renderGap = (charCount) => charCount > 0 && html("span", { class: "gap" }, `… ${formatCount(charCount, "character")} left out …`);

function renderPassages({ passages, length }) {
  const maxMagnitude = getMaxMagnitude(passages.map(({ weight }) => weight));
  const elements = passages.map(({ start, text, weight }, index) => {
    const intensity = Math.abs(weight) / maxMagnitude;
    const attributes = { title: formatSigned(weight), "data-start": start };
    const passage =
      intensity < MIN_HIGHLIGHT_INTENSITY
        ? html("span", attributes, text)
        : html("mark", { ...attributes, class: getSignClass(weight), "--intensity": intensity }, text);
    return [renderGap(start - (passages[index - 1]?.end ?? 0)), passage];
  });
  return html("div", { class: "text", dir: "auto", tabindex: 0 }, elements, renderGap(length - passages.at(-1).end));
}

// A bar chart of the weights along the document. Selecting a bar scrolls `textElement` to its passage.
function renderMinimap({ minimap, passages }, textElement) {
  const maxMagnitude = getMaxMagnitude(minimap.map(([, weight]) => weight));
  const includedStarts = new Set(passages.map(({ start }) => start));
  const bars = minimap.map(([start, weight], x) => ({ x, start, weight, height: (19 * Math.abs(weight)) / maxMagnitude }));
  const selectableBars = bars.filter((bar) => includedStarts.has(bar.start));
  const distinctBars = selectableBars.filter((bar, index) => bar.start !== selectableBars[index - 1]?.start);
  const rankedBars = distinctBars.toSorted((a, b) => b.height - a.height);
  const cursor = svg("line", { y1: 0, y2: 40 });
  let selectedBar;

  function selectBar(bar) {
    selectedBar = distinctBars.find(({ start }) => start === bar.start);
    const passage = textElement.querySelector(`[data-start="${bar.start}"]`);
    textElement.querySelector("[aria-current]")?.removeAttribute("aria-current");
    passage.setAttribute("aria-current", "true");
    textElement.scrollTop = passage.offsetTop - 40;
    updateElement(cursor, { x1: bar.x + 0.5, x2: bar.x + 0.5 });
    updateElement(chart, { "aria-valuenow": bar.x, "aria-valuetext": `${formatSigned(bar.weight)} ${passage.textContent.slice(0, 200)}` });
  }
  function onclick(event) {
    // A touch covers several bars, so the tallest within the tolerance is selected.
    const tolerancePixels = matchMedia("(pointer: coarse)").matches ? 12 : 2;
    const box = chart.getBoundingClientRect();
    const getDistance = (bar) => Math.max(Math.abs(box.left + ((bar.x + 0.5) * box.width) / bars.length - event.clientX), tolerancePixels);
    selectBar(selectableBars.toSorted((a, b) => getDistance(a) - getDistance(b) || b.height - a.height)[0]);
  }
  function onkeydown(event) {
    const index = distinctBars.indexOf(selectedBar);
    const barsByKey = {
      ArrowLeft: distinctBars[index - 1],
      ArrowRight: distinctBars[index + 1],
      Home: distinctBars[0],
      End: distinctBars.at(-1),
      Enter: rankedBars[0],
    };
    if (!(event.key in barsByKey)) return;
    event.preventDefault();
    selectBar(barsByKey[event.key] ?? selectedBar);
  }

  const rects = bars.map(({ x, start, weight, height }) => {
    const className = getSignClass(weight) + (includedStarts.has(start) ? "" : " omitted");
    return svg("rect", { x, width: 1, y: weight < 0 ? 20 : 20 - height, height, class: className });
  });
  const geometry = { class: "minimap", viewBox: `0 0 ${bars.length} 40`, preserveAspectRatio: "none" };
  const accessibility = { role: "slider", tabindex: 0, "aria-label": "Evidence from start to end", "aria-valuemax": bars.length - 1 };
  const chart = svg("svg", { ...geometry, ...accessibility, onclick, onkeydown }, rects, cursor);
  // `scrollTop` has no effect before the first layout.
  const layoutObserver = new ResizeObserver(() => {
    layoutObserver.disconnect();
    selectBar(rankedBars[0]);
  });
  layoutObserver.observe(textElement);
  const selectNextBar = () => selectBar(rankedBars[(rankedBars.indexOf(selectedBar) + 1) % rankedBars.length]);
  const omissionNote = selectableBars.length < bars.length && "The pale bars' passages are left out. ";
  const nextButton = html("button", { class: "link next", onclick: selectNextBar }, "Next strongest passage");
  return [chart, renderNote("The document from start to end. Choose a bar to go there. ", omissionNote, nextButton)];
}

function renderEvidence(evidence, label) {
  if (!evidence.length) return renderNote("The document is empty.");
  const textElement = renderPassages(evidence);
  const renderWord = ([word, weight]) => html("mark", { class: `word ${getSignClass(weight)}` }, html("bdi", {}, word), ` ${formatSigned(weight)}`);
  const legend = [html("mark", { class: "for" }, "For"), " and ", html("mark", { class: "against" }, "against"), " ", renderBold(label)];
  return [
    html("p", { class: "note legend" }, legend),
    evidence.minimap && renderMinimap(evidence, textElement),
    textElement,
    html("p", {}, evidence.words.map(renderWord)),
  ];
}

// Outlines a span of the article's text, and scrolls to it. Offsets count code points.
function showLocatedSpan(article, { start, end }) {
  article.querySelector("[aria-current]")?.removeAttribute("aria-current");
  for (const element of article.querySelectorAll(".located")) element.replaceWith(element.textContent);
  for (const passage of article.querySelectorAll("[data-start]")) {
    const characters = [...passage.textContent];
    const [from, to] = [start, end].map((offset) => Math.max(offset - passage.dataset.start, 0));
    if (!to || from >= characters.length) continue;
    const getText = (...range) => characters.slice(...range).join("");
    passage.replaceChildren(getText(0, from), html("span", { class: "located" }, getText(from, to)), getText(to));
  }
  const [textElement, firstPart] = [article.querySelector(".text"), article.querySelector(".located")];
  textElement.scrollTop = (firstPart?.offsetTop ?? 0) - 40;
  textElement.scrollIntoView({ block: "nearest" });
}

function renderPredictedLabel(label, locatedSpans) {
  const span = locatedSpans?.find((each) => each.label === label);
  if (!span) return renderBold(label);
  const onclick = ({ target }) => showLocatedSpan(target.closest("article"), span);
  return html("button", { class: "link", title: "Show its passage", onclick }, renderBold(label));
}

function renderVerdict({ prediction, located_spans, confidence, abstained, expected_rating, true_label, old_prediction, candidates = [] }, model) {
  const predicted = candidates.filter(({ chosen }) => chosen);
  const renderLabel = ({ label, probability }, index) => [index > 0 && ", ", renderPredictedLabel(label, located_spans), ` (${formatProbability(probability)})`];
  // The two are calibrated separately, but a list cannot be more probable than a label in it.
  if (model.is_multilabel) confidence = Math.min(confidence, ...predicted.map(({ probability }) => probability));
  const confidenceTemplate = model.is_multilabel ? ". The chance that this whole list is right is {}." : ", {} confident.";
  return html(
    "p",
    { class: "verdict" },
    abstained ? "No answer: the model abstains. It would have said " : "Predicted ",
    model.is_multilabel && predicted.length ? predicted.map(renderLabel) : renderBold(prediction),
    confidence === null ? "." : confidenceTemplate.replace("{}", formatProbability(confidence)),
    typeof expected_rating === "number" && ` The expected rating is ${formatNumber(expected_rating)}.`,
    true_label !== undefined && [" Labelled ", renderBold(true_label), "."],
    old_prediction !== undefined && [" The older model gave ", renderBold(old_prediction), "."],
  );
}

// Gives the scale of a score, or the rule that chose a class under 50%, which would otherwise look like a mistake.
function describeDecision({ candidates = [] }, { score_range, threshold, positive, is_multilabel }) {
  if (score_range) return `The scale is that of the training scores, from ${score_range.map((score) => formatNumber(score, 4)).join(" to ")}.`;
  const unlikely = candidates.find(({ chosen, probability }) => chosen && probability < 0.5);
  if (!unlikely) return null;
  const { label, probability } = unlikely;
  if (threshold !== null && (positive ?? label) === label) return [renderBold(label), ` is chosen because it reaches the model's threshold of ${formatPercent(threshold)}.`];
  const rival = candidates.find((other) => !other.chosen && other.probability > probability);
  if (rival?.label === positive) return [renderBold(positive), " is more probable, but is under the model's threshold for it."];
  if (is_multilabel) return [renderBold(label), " is chosen although it is under 50%: the model's rule, tuned in training, prefers a doubtful label to a missing one."];
  return rival ? [renderBold(label), " is chosen over ", renderBold(rival.label), " because the model's rule, tuned in training, favours rare classes."] : "No class reaches 50%, so the most probable one is chosen.";
}

// With `onSelectLabel`, each class is a button that calls it.
function renderCandidates({ candidates = [], label: explainedLabel }, onSelectLabel) {
  const renderCandidate = ({ label, probability }) => {
    const buttonAttributes = onSelectLabel && { onclick: () => onSelectLabel(label), "aria-pressed": label === explainedLabel };
    const attributes = { class: "word candidate", "--fraction": formatPercent(probability), ...buttonAttributes };
    return html(onSelectLabel ? "button" : "span", attributes, html("bdi", {}, label), ` ${formatProbability(probability)}`);
  };
  return candidates.length > 0 && [onSelectLabel && renderNote("Choose a class to see its evidence."), html("p", { class: "candidates" }, candidates.map(renderCandidate))];
}

const renderDocumentHeading = (name) => html("h3", {}, html("bdi", {}, /^\d+$/.test(name) ? `Document ${name}` : name));

function renderDocument(view, model, onSelectLabel) {
  const { name, prediction, problem, evidence, label, preview } = view;
  if (prediction === undefined) return html("article", {}, renderDocumentHeading(name), renderWarning(`No prediction, because ${problem}.`));
  const decisionNote = describeDecision(view, model);
  return html(
    "article",
    {},
    renderDocumentHeading(name),
    problem && renderWarning(`Problem: ${problem}.`),
    renderVerdict(view, model),
    decisionNote && renderNote(decisionNote),
    renderCandidates(view, onSelectLabel),
    evidence ? renderEvidence(evidence, label) : [html("div", { class: "text", dir: "auto" }, preview), renderNote("Only its start is in this page.")],
  );
}
