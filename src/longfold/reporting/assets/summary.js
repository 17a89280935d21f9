// The top of the report: headline metrics, the model comparison and the main findings.

const MAX_FINDINGS = 5; // in each list

const renderTile = (title, value, caption) => html("div", {}, html("dt", {}, title), html("dd", {}, value), html("dd", { class: "note" }, caption));
const formatInterval = (bounds, format) => bounds.map((bound) => format(bound)).join(" to ");
const renderSection = (title, ...children) => html("section", {}, html("h2", {}, title), children);
const renderList = (items) => html("ul", {}, items.map((item) => html("li", {}, item)));
const renderRateTile = (title, key) => renderTile(title, formatPercent(metrics[key]), `95% interval ${formatInterval(metrics[`${key}_interval`], formatPercent)}`);

function renderRatingTiles() {
  const { mean_absolute_error, baseline_error, r_squared, rank_correlation } = metrics;
  return [
    renderTile("Mean absolute error", formatNumber(mean_absolute_error), `${formatNumber(baseline_error)} by predicting the median`),
    r_squared !== null && renderTile("R²", r_squared.toFixed(3), "fraction of the variance explained"),
    rank_correlation !== null && renderTile("Rank correlation", rank_correlation.toFixed(3), "1 is the right order"),
  ];
}

function renderAccuracyTiles() {
  const title = model.is_multilabel ? "Subset accuracy" : "Accuracy";
  if (metrics.coverage === 1) return renderRateTile(title, "accuracy");
  return [
    metrics.coverage > 0 && renderRateTile(`${title}, if answered`, "accuracy"),
    renderTile("Without abstaining", formatPercent(metrics.accuracy_without_abstaining), "if it answered them all"),
  ];
}

function renderPositiveClassTiles() {
  const row = classMetrics.find(({ label }) => label === model.positive);
  return [
    row?.predicted > 0 && renderTile(`Precision of ${row.label}`, formatPercent(row.precision), `of the ${formatInteger(row.predicted)} given it`),
    row?.support > 0 && renderTile(`Recall of ${row.label}`, formatPercent(row.recall), `of the ${formatInteger(row.support)} that have it`),
  ];
}

// Subset accuracy is near zero with many labels, so a multi-label report leads with F1.
function renderClassificationTiles() {
  const renderF1Tile = (title, key) => metrics.coverage > 0 && renderRateTile(title, key);
  if (model.is_multilabel) {
    return [
      renderF1Tile("Micro F1", "micro_f1"),
      renderF1Tile("Macro F1", "macro_f1"),
      "average_precision" in metrics
        ? renderTile("Average precision", formatPercent(metrics.average_precision), model.positive ? `of ${model.positive}` : "mean over the labels")
        : renderTile("Precision at 1", formatPercent(metrics.precision_at_1), "of each document's likeliest label"),
      renderAccuracyTiles(),
    ];
  }
  return [renderAccuracyTiles(), renderF1Tile("Macro F1", "macro_f1"), renderTile("Majority-class rate", formatPercent(metrics.majority_rate), "by always giving the commonest")];
}

function renderHeadline() {
  const abstains = metrics.coverage < 1;
  const tiles = [
    "mean_absolute_error" in metrics && renderRatingTiles(),
    renderPositiveClassTiles(),
    abstains && renderTile("Coverage", formatPercent(metrics.coverage), "of documents are answered"),
    !model.is_regression && [renderClassificationTiles(), renderTile("Calibration error", metrics.calibration_error.toFixed(3), "gap from confidence to accuracy")],
  ];
  return [html("dl", {}, tiles), abstains && !model.is_regression && renderNote("In F1 and recall, an abstention counts as a miss.")];
}

// The values arrive formatted, as the terminal prints them.
function renderComparison({ name, metric, old_value, new_value, difference, interval, verdict }) {
  const renderChangeButton = (group) => renderGroupButton(group, `${getGroupTitle(group)}: ${formatInteger(group.size)}`, { class: "word" });
  return renderSection(
    `Against ${name ?? "the older model"}`,
    html("p", {}, renderBold(verdict)),
    html(
      "dl",
      {},
      renderTile(`${metric}, old`, old_value, "on the same documents"),
      renderTile(`${metric}, new`, new_value, metrics.coverage < 1 && !("mean_absolute_error" in metrics) && "an abstention counts as an error"),
      renderTile("Difference", difference, `95% interval ${interval}`),
    ),
    html("p", {}, changes.length ? changes.map(renderChangeButton) : "No answer changed."),
  );
}

function renderWeakestClasses() {
  const presentRows = classMetrics.filter((row) => row.support > 0);
  const reliableRows = presentRows.filter((row) => row.support >= MIN_RELIABLE_SUPPORT);
  const weakestRows = reliableRows.filter((row) => row.f1 < 1).sort((a, b) => a.f1 - b.f1).slice(0, MAX_FINDINGS);
  const rareCount = presentRows.length - reliableRows.length;
  const renderRow = ({ label, f1, recall, support }) => [
    renderBold(label),
    renderNote(`F1 ${formatPercent(f1)}. It finds ${formatInteger(Math.round(recall * support))} of ${formatInteger(support)}.`),
  ];
  return renderSection(
    "Weakest classes",
    renderList(weakestRows.map(renderRow)),
    reliableRows.length > 0 && !weakestRows.length && renderNote("None has an error."),
    rareCount > 0 && renderNote(`Too rare to judge, with under ${MIN_RELIABLE_SUPPORT} documents here: ${formatInteger(rareCount)} of ${formatInteger(presentRows.length)}.`),
  );
}

function renderLargestConfusions() {
  const largestCells = cells.filter((cell) => !isCorrectCell(cell) && cell.column !== ABSTAINED_COLUMN).slice(0, MAX_FINDINGS);
  const renderCell = (cell) => [renderBold(formatInteger(cell.size)), " ", renderGroupButton(cell, getGroupTitle(cell), { class: "link" })];
  return renderSection("Largest confusions", largestCells.length ? html("div", { class: "with-counts" }, renderList(largestCells.map(renderCell))) : renderNote("There are none."));
}

function renderConfidenceThresholds() {
  const renderThreshold = ({ accuracy, answered_count, min_confidence, has_enough_documents }) => {
    const target = renderBold(`${formatPercent(accuracy, 0)} right`);
    if (!answered_count) return [target, has_enough_documents ? ": no confidence gives that." : ": there are too few documents to tell."];
    if (answered_count === metrics.documents) return [target, ": with every document answered."];
    const coverage = `${formatInteger(answered_count)} of ${formatInteger(metrics.documents)} documents (${formatPercent(answered_count / metrics.documents, 0)})`;
    return [target, `: from a confidence of ${min_confidence}, which leaves ${coverage}.`];
  };
  const advice = ["On these documents, with ", renderCode("--min-confidence"), ". For new ones, ", renderCode("train --target"), " adds a margin."];
  return renderSection("When to trust it", renderList(data.confidence_thresholds.map(renderThreshold)), renderNote(advice));
}
