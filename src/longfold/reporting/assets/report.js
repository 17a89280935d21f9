// The evaluation report.

const MAX_MATRIX_CLASSES = 100;
const MAX_TABLE_CLASSES = 1000;
const MAX_COLUMN_LABEL_CHARS = 24; // With a longer label, the matrix's columns are numbered.
const PRINT_WIDTH_PIXELS = 640;
const PRINT_LABEL_EXTRA_PIXELS = 150; // Row labels are wider in print than on a phone.

function renderConfusionMatrix() {
  const countMisses = (index) => classMetrics[index].support * (1 - classMetrics[index].recall);
  const presentClasses = [...new Set(cells.flatMap(({ row, column }) => (model.is_multilabel || column === ABSTAINED_COLUMN ? row : [row, column])))];
  const rows = presentClasses.toSorted((a, b) => countMisses(b) - countMisses(a)).slice(0, MAX_MATRIX_CLASSES).sort((a, b) => a - b);
  const columns = [...(model.is_multilabel ? LABEL_OUTCOMES.keys() : rows), ...(metrics.coverage < 1 ? [ABSTAINED_COLUMN] : [])];
  const isNumbered = !model.is_multilabel && rows.some((row) => classMetrics[row].label.length > MAX_COLUMN_LABEL_CHARS);
  const isRotated = !isNumbered && !model.is_multilabel && columns.map(getColumnName).join("").length > MAX_COLUMN_LABEL_CHARS;
  const cellsByPosition = new Map(cells.map((cell) => [`${cell.row} ${cell.column}`, cell]));
  const renderCell = (row, column) => {
    const cell = cellsByPosition.get(`${row} ${column}`);
    if (!cell) return "";
    const title = `${getGroupTitle(cell)}: ${formatInteger(cell.size)}`;
    const intensity = Math.min(Math.sqrt(cell.size / Math.max(classMetrics[row].support, 1)), 1);
    return renderGroupButton(cell, formatInteger(cell.size), { title, "aria-label": title, class: isCorrectCell(cell) ? "for" : "against", "--intensity": intensity });
  };
  return renderSection(
    model.is_regression ? "Bins of the score" : "Confusion matrix",
    renderNote(
      model.is_multilabel ? "Each label's outcomes." : "Rows are labels, and columns are predictions.",
      " Choose a cell for its documents.",
      rows.length < presentClasses.length && ` These are the ${rows.length} classes with the most errors.`,
    ),
    renderTable(
      ["", ...columns.map((column) => html("bdi", {}, isNumbered && column !== ABSTAINED_COLUMN ? column + 1 : getColumnName(column)))],
      rows.map((row) => [(isNumbered ? `${row + 1}. ` : "") + classMetrics[row].label, ...columns.map((column) => renderCell(row, column))]),
      isRotated ? "matrix rotated" : "matrix",
    ),
  );
}

const renderTopTerms = (classIndex) => html("bdi", {}, (data.top_terms[classIndex] ?? []).join(", "));
const renderTermTable = (headers, rows) => renderTable([...headers, "Top terms"], rows, "with-terms");

// Each header sorts the table. The initial order is by ascending F1.
function renderClassTable() {
  const headers = { label: "Class", precision: "Precision", recall: "Recall", f1: "F1", support: "Documents" };
  const rows = classMetrics.map((row, index) => ({ ...row, index })).filter((row) => row.support || row.predicted);
  const container = html("div", { class: "classes" });
  const formatRate = (rate, denominator) => (denominator ? formatPercent(rate) : "–");
  const renderRow = ({ label, precision, recall, f1, predicted, support, index }) => [
    label,
    formatRate(precision, predicted),
    formatRate(recall, support),
    formatRate(f1, support),
    formatInteger(support),
    renderTopTerms(index),
  ];
  function sortRows(sortKey, direction) {
    const getValue = (row) => (sortKey === "label" ? row.index : row[sortKey]);
    const sortedRows = rows.toSorted((a, b) => !a.support - !b.support || direction * (getValue(a) - getValue(b)) || b.support - a.support);
    const renderHeader = ([key, title]) => {
      const onclick = () => sortRows(key, key === sortKey ? -direction : 1).querySelector("[aria-sort] button").focus();
      return html("button", { class: "link", onclick }, title);
    };
    container.replaceChildren(renderTermTable(Object.entries(headers).map(renderHeader), sortedRows.slice(0, MAX_TABLE_CLASSES).map(renderRow)));
    container.querySelectorAll("thead th")[Object.keys(headers).indexOf(sortKey)].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    return container;
  }
  const truncationNote = rows.length > MAX_TABLE_CLASSES && ` It shows the first ${formatInteger(MAX_TABLE_CLASSES)} of ${formatInteger(rows.length)}.`;
  return renderSection("Classes", renderNote("Choose a heading to sort the table.", truncationNote), sortRows("f1", 1));
}

function renderClassificationResults() {
  const charts = [data.by_length.length > 0 && renderLengthChart(data.by_length), renderCalibrationChart(data.calibration), renderRejectionChart(data.rejection_curve)];
  return [
    html("div", { class: "findings" }, metrics.coverage > 0 && [renderWeakestClasses(), renderLargestConfusions()], renderConfidenceThresholds()),
    html("div", { class: "charts" }, charts),
    renderConfusionMatrix(),
    renderClassTable(),
  ];
}

function renderRegressionResults() {
  const rows = classMetrics.map((row, index) => [row.label, formatInteger(row.support), renderTopTerms(index)]);
  return [renderScoreChart(data.score_pairs), renderConfusionMatrix(), renderSection("Top terms of each bin", renderTermTable(["Bin", "Documents"], rows))];
}

function renderWorstErrors() {
  return renderSection(
    model.is_regression ? "The largest errors" : "The most confident errors",
    data.worst_errors.length ? [renderNote("Some may be wrong labels, not wrong predictions."), renderWeightNote(model)] : renderNote("No answer was wrong."),
    html("div", { id: "errors" }, data.worst_errors.map(renderMember)),
  );
}

function renderClassCounts() {
  const rows = model.classes.map((label, index) => [label, formatInteger(data.class_counts[index])]);
  return renderSection("Labelled documents", renderNote("Label more of each, and train again."), renderTable([model.is_regression ? "Bin" : "Class", "Documents"], rows));
}

const renderResults = () => [
  renderHeadline(),
  data.comparison && renderComparison(data.comparison),
  data.slices && renderSlices(data.slices),
  data.span_evidence && renderSpanEvidence(data.span_evidence),
  model.is_regression ? renderRegressionResults() : renderClassificationResults(),
  renderWorstErrors(),
];

const pageTitle = metrics ? `Results on ${formatCount(metrics.documents, "document")}` : "No results yet";
document.title = `${model.name ?? model.recipe}: ${pageTitle}`;
updateElement(main, {}, [
  html("h1", {}, pageTitle),
  renderModel(model),
  renderSource(data.source),
  data.notes.map(renderWarning),
  metrics ? renderResults() : renderClassCounts(),
  dialog,
]);
const matrixTable = main.querySelector(".matrix table");
matrixTable?.style.setProperty("--print-zoom", Math.min(1, PRINT_WIDTH_PIXELS / (matrixTable.offsetWidth + PRINT_LABEL_EXTRA_PIXELS)));
syncDialogWithHistory();
